"""Laying out a local page in headless Chromium."""

import html
import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

_FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--hide-scrollbars"),
]
_FIND_FAULTS = """<script>addEventListener("load", () => {
const faults = [], boxes = [], range = document.createRange();
for (const each of document.querySelectorAll("html, body, body *"))
  if (each.clientWidth && each.scrollWidth > each.clientWidth + 1)
    faults.push(`too narrow: ${each.tagName} ${each.textContent.slice(0, 40)}`);
const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
for (let text; (text = texts.nextNode()); ) {
  range.selectNode(text);
  for (const box of range.getClientRects()) if (box.width) boxes.push([box, text, text.data]);
}
for (const image of document.images) {
  if (image.width < 0.6 * image.getAttribute("width")) faults.push(`shrunk: ${image.alt}`);
  boxes.push([image.getBoundingClientRect(), image, image.alt]);
}
boxes.sort((a, b) => a[0].top - b[0].top);
boxes.forEach(([box, node, name], at) => {
  if (box.left < 0 || box.right > innerWidth) faults.push(`off the page: ${name}`);
  for (let next = at + 1; next < boxes.length && boxes[next][0].top < box.bottom - 3; next++) {
    const [other, otherNode, otherName] = boxes[next];
    if (node !== otherNode && other.left < box.right - 1 && box.left < other.right - 1)
      faults.push(`overlapping: ${name} and ${otherName}`);
  }
});
document.documentElement.innerHTML = "<pre></pre>";
document.querySelector("pre").textContent = JSON.stringify({ width: innerWidth, faults });
});</script>"""


def chromium(page, *arguments):
    program = shutil.which("chromium") or shutil.which("google-chrome")
    assert program, "This check needs Chromium, and a font with Chinese characters."
    flags = [*_FLAGS, *arguments]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")  # It will not start as root otherwise.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [program, *flags, f"--user-data-dir={profile}", Path(page).resolve().as_uri()]
        return subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()


def layout_faults(page, width):
    """Whatever is clipped, overlapping or shrunk at this width in pixels."""
    probed = page.with_suffix(".probed.html")
    probed.write_bytes(page.read_bytes() + _FIND_FAULTS.encode())
    dom = chromium(probed, f"--window-size={width},1000", "--dump-dom")
    found = json.loads(html.unescape(re.search("<pre>(.*)</pre>", dom, re.S)[1]))
    assert found["width"] == width
    return found["faults"]
