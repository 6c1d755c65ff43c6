# verifiers and Harbor, each in an environment of its own with hames beside it; zsh and fish.
need_debian bubblewrap zsh fish
ecosystem_python="$(python312)"
for counterpart in verifiers==0.4.0 harbor==0.26.0; do
  uv venv --quiet --clear --python "$ecosystem_python" "$CI_WORK/${counterpart%%=*}"
  uv pip install --quiet --python "$CI_WORK/${counterpart%%=*}/bin/python" "$counterpart" .
done
export HAMES_TEST_VERIFIERS="$CI_WORK/verifiers" HAMES_TEST_HARBOR="$CI_WORK/harbor"
# The oldest ACP and MCP libraries that pyproject.toml allows.
uv pip install --quiet --python .venv/bin/python --no-deps --target "$CI_WORK/acp" agent-client-protocol==1.1.0
uv pip install --quiet --python .venv/bin/python --no-deps --target "$CI_WORK/mcp" mcp==2.0.0 mcp-types==2.0.0
export HAMES_TEST_OLDEST_ACP="$CI_WORK/acp" HAMES_TEST_OLDEST_MCP="$CI_WORK/mcp"
