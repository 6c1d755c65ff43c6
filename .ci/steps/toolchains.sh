# Real toolchains in the sandbox, for an ordinary user. Their registry is one that the tests build.
need_debian gcc golang-go python3-venv maven junit4 \
  libmaven-compiler-plugin-java libmaven-resources-plugin-java libsurefire-java
command -v javac >/dev/null || need_debian default-jdk-headless
command -v npm >/dev/null || need_debian npm
if [ "$(id -u)" -eq 0 ]; then
  id tester >/dev/null 2>&1 || useradd --create-home tester
  tools=~tester/tools  # root's own Python and Rust are out of that user's reach
  as_user=(runuser -u tester -- env -i HOME="$(echo ~tester)")
else
  tools="$CI_WORK/tools"
  as_user=(env -i HOME="$HOME")
fi
rm -rf "$tools"
mkdir -p "$tools/bin"

uv venv --quiet --python /usr/bin/python3 "$tools/python"
uv pip install --quiet --compile-bytecode --link-mode copy --python "$tools/python" poetry==2.5.3 pre-commit==4.7.0
uv venv --quiet --python /usr/bin/python3 "$tools/hames"
uv pip install --quiet --compile-bytecode --link-mode copy --python "$tools/hames" -c constraints.txt . pytest pytest-timeout hypothesis
npm install --silent --ignore-scripts --no-audit --no-fund --prefix "$tools/node" pnpm@10.34.10 yarn@1.22.22
micromamba create -q -y --no-deps -p "$tools/gradle" -c conda-forge gradle=9.3.1
if command -v rustup >/dev/null; then
  mkdir "$tools/rust"
  cp -a "$(rustc --print sysroot)"/{bin,lib} "$tools/rust"
else
  micromamba create -q -y -p "$tools/rust" -c conda-forge rust  # Debian's reads no HTTP registry
fi
cp "$(command -v uv)" "$(command -v micromamba)" "$tools/bin"
ln -s "$tools"/{python/bin/{poetry,pre-commit},node/node_modules/.bin/{pnpm,yarn},gradle/bin/gradle} "$tools/bin"
cp -R tests pyproject.toml "$tools"
chmod -R a+rX "$tools"

(
  cd "$tools"
  "${as_user[@]}" PATH="$tools/bin:$tools/rust/bin:/usr/local/bin:/usr/bin:/bin" HAMES_TEST_ALL_TOOLS=1 \
    hames/bin/pytest -q -m "" -rs -p no:cacheprovider tests/sandbox/test_toolchains.py tests/sandbox/test_caches.py \
    tests/asking/test_grants.py
)
