"""What every part of the product needs: errors, options, tables, outputs and the tile runner."""
