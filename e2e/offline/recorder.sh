# What stands in for the package index while the recorder's image is built, and promtool.
host_programs=()

assemble() {
  command -v uv >/dev/null || fail "it needs uv on PATH; run it through make"
  mkdir base
  uv pip compile -q --python-version 3.11 --extra recorder -c "$root/constraints.txt" \
    "$root/pyproject.toml" -o requirements.txt
  python -m pip download -q -d base/wheels --python-version 3.11 --only-binary :all: \
    -r requirements.txt hatchling
  uv pip install -q --target base/pip pip
  cat >base/Dockerfile <<'DOCKERFILE'
FROM localhost/stand-in:1
COPY pip /usr/lib/python3/dist-packages
COPY wheels /wheels
ENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels
DOCKERFILE
  apt-get download -qq -o APT::Sandbox::User=root prometheus  # Debian 12 has promtool in this.
  dpkg -x prometheus*.deb debs
}
