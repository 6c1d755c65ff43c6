# Ray; ARC-AGI-3's toolkit, which needs Python 3.12; and HumanEval's problems, without its code.
uv pip install --quiet --python .venv/bin/python ray==2.61.0
uv venv --quiet --clear --python "$(python312)" "$CI_WORK/arc"
uv pip install --quiet --python "$CI_WORK/arc/bin/python" arc-agi==0.9.9 ".[lab]"
uv pip install --quiet --no-deps --target "$CI_WORK/human-eval" human-eval==1.0.3
# Crafter, and Factorio's package with only what its game client imports.
uv pip install --quiet --no-deps --python "$CI_WORK/arc/bin/python" \
    crafter==1.8.3 imageio==2.39.0 opensimplex==0.4.5.1 ruamel.yaml==0.19.1 \
    factorio-learning-environment==0.4.3 factorio-rcon-py==1.2.1 construct==2.10.70 lupa==2.8 \
    slpp==1.2.3 six==1.17.0 platformdirs==4.16.0 a2a-sdk==0.3.26
export HAMES_TEST_GAMES_PYTHON="$CI_WORK/arc/bin/python"
export HAMES_TEST_ARC_PYTHON="$CI_WORK/arc/bin/python"
export HAMES_TEST_HUMANEVAL="$CI_WORK/human-eval/human_eval/data/HumanEval.jsonl.gz"
# pi, an outside agent that is raced over ACP. It needs a newer Node than Debian's.
micromamba create -q -y -p "$CI_WORK/pi-node" -c conda-forge nodejs=24.16.0
PATH="$CI_WORK/pi-node/bin:$PATH" npm install --silent --ignore-scripts --no-audit --no-fund \
    --prefix "$CI_WORK/pi" @earendil-works/pi-coding-agent@1.10.0 pi-acp@0.0.34
ln -sf "$CI_WORK/pi-node/bin/node" "$CI_WORK/pi/node"
export HAMES_TEST_PI="$CI_WORK/pi"
