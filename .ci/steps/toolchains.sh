# More package managers, for the tests of real toolchains in the sandbox.
uv venv --quiet --python .venv/bin/python "$CI_WORK/poetry"
uv pip install --quiet --python "$CI_WORK/poetry/bin/python" poetry==2.5.3
npm install --silent --ignore-scripts --no-audit --no-fund --prefix "$CI_WORK/node" pnpm@10.34.10 yarn@1.22.22
mkdir -p "$CI_WORK/bin"
ln -sf "$CI_WORK/poetry/bin/poetry" "$CI_WORK"/node/node_modules/.bin/{pnpm,yarn} "$CI_WORK/bin"
export PATH="$PATH:$CI_WORK/bin"
