# Sourced by the other scripts: makes .venv if it is missing, and installs the package into it.
# Usage: source scripts/setup.sh TARGET, where TARGET is . or .[extra]

cd "$(dirname "${BASH_SOURCE[0]}")/.."
if [ ! -d .venv ]; then
  python=${PYTHON:-$(command -v python3 || command -v python)}
  "$python" -c 'import sys; sys.exit("openset needs Python 3.11 or later" if sys.version_info < (3, 11) else 0)'
  "$python" -m venv .venv
fi
bin=$PWD/.venv/bin
[ -d "$bin" ] || bin=$PWD/.venv/Scripts
export PATH="$bin:$PATH"

# A copy of pyproject.toml records what was installed, so pip runs again only after a change.
installed=".venv/installed-$(printf %s "$1" | tr -dc 'a-z').toml"
if ! cmp -s pyproject.toml "$installed"; then
  echo "Installing into .venv; the first time, this takes a few minutes." >&2
  "$bin/python" -m pip install --quiet --editable "$1" >&2
  cp pyproject.toml "$installed"
fi
