"""HTTP and S3, with retries and without leaking tokens."""
