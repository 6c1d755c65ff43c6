# A small real model, for the tests against llama.cpp. They skip if there is none.
writer=../shared/tools/small_gguf.py
if [ -z "${HAMES_TEST_GGUF:-}" ] && [ -e "$writer" ]; then
  export HAMES_TEST_GGUF="$CI_WORK/small.gguf"
  uv run --quiet --python .venv/bin/python --script "$writer" "$HAMES_TEST_GGUF"
fi
