#!/usr/bin/env bash
# Makes .venv/NAME from python/requirements/NAME.txt, whose first line is "# python VERSION", with our package in it.
# Trainers pin conflicting versions, so each has its own. uv keeps one copy of what they share.
set -euo pipefail
cd "$(dirname "$0")/.."

say() { echo "setup: $*" >&2; }
uv=.venv/uv/bin/uv

# Prints the path of a Python of this version, and installs one if the machine has none.
find_python() {
  local conda home=.venv/python-$1
  "$uv" python find --system --no-project "$1" 2>/dev/null && return
  if conda=$(command -v micromamba || command -v mamba || command -v conda); then
    if [ ! -x "$home/bin/python" ]; then
      say "installing Python $1 from conda-forge into $home"
      "$conda" create --yes --quiet --prefix "$PWD/$home" --override-channels -c conda-forge "python=$1" >&2
    fi
    echo "$home/bin/python"
  else
    say "installing Python $1 with uv"
    "$uv" python install --no-bin "$1" >&2
    "$uv" python find --system --no-project "$1"
  fi
}

for name in "$@"; do
  list=python/requirements/$name.txt venv=.venv/$name
  [ -f "$list" ] || { say "there is no $list"; exit 2; }
  wanted=$(cat "$list" python/pyproject.toml)
  [ "$(cat "$venv/.requirements" 2>/dev/null)" != "$wanted" ] || continue
  [ -x "$uv" ] || bash scripts/setup.sh --venv .venv/uv python/requirements/uv.txt
  python=$(find_python "$(sed -n '1s/^# python //p' "$list")")
  say "installing $list into $venv"
  "$uv" venv --quiet --clear --python "$python" "$venv"
  # uv does not read pip's settings, and a mirror is often set there alone.
  index=$(.venv/uv/bin/pip config get global.index-url 2>/dev/null || echo "${PIP_INDEX_URL:-}")
  "$uv" pip install --quiet --system-certs ${index:+--default-index "$index"} --python "$venv" -r "$list" --editable python >&2
  echo "$wanted" >"$venv/.requirements"
done
