# Ray; ARC-AGI-3's toolkit, which needs Python 3.12; and HumanEval's problems, without its code.
uv pip install --quiet --python .venv/bin/python ray==2.61.0
uv venv --quiet --clear --python "$(python312)" "$CI_WORK/arc"
uv pip install --quiet --python "$CI_WORK/arc/bin/python" arc-agi==0.9.9 ".[lab]"
uv pip install --quiet --no-deps --target "$CI_WORK/human-eval" human-eval==1.0.3
export HAMES_TEST_ARC_PYTHON="$CI_WORK/arc/bin/python"
export HAMES_TEST_HUMANEVAL="$CI_WORK/human-eval/human_eval/data/HumanEval.jsonl.gz"
