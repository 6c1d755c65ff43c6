# The terminal UI is tested in tmux, and the HTML export in a browser.
need_debian tmux chromium
