# Test runners, and real projects with their own tests, for the tables of shortcuts and honest work.
need_debian gcc golang-go librust-semver-dev golang-github-google-uuid-dev
command -v cargo >/dev/null || need_debian cargo
command -v npm >/dev/null || need_debian npm
export HAMES_TEST_PROJECTS="$CI_WORK/projects"
mkdir -p "$HAMES_TEST_PROJECTS"
for project in click==8.5.1 more-itertools==11.2.1 cachetools==8.0.5; do
  python -m pip download --quiet --no-deps --no-binary "${project%%=*}" --dest "$HAMES_TEST_PROJECTS" "$project"
done
(
  cd "$HAMES_TEST_PROJECTS"
  npm install --silent --ignore-scripts --no-audit --no-fund --prefix . \
    jest@30.5.2 vitest@4.1.12 mocha@12.0.3 tape@5 minimist@1.2.8 process-warning@6.0.0 is-number@7.0.0
)
cp -R /usr/share/cargo/registry/semver-[0-9]* "$HAMES_TEST_PROJECTS/semver"
sed -i '/^.dependencies.serde/,/^$/d' "$HAMES_TEST_PROJECTS/semver/Cargo.toml"  # so it builds offline
cp -R /usr/share/gocode/src/github.com/google/uuid "$HAMES_TEST_PROJECTS/uuid"
