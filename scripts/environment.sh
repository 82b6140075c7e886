# Sourced by the other scripts. `use_environment FOLDER GROUP...` builds a virtual environment from the pinned
# versions in conf/requirements/, and activates it.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export SPARK_LOCAL_IP=${SPARK_LOCAL_IP:-127.0.0.1}

require_java() {
  local major command
  major=$("${JAVA_HOME:+$JAVA_HOME/bin/}java" -version 2>&1 | sed -nE 's/.* version "([0-9]+).*/\1/p' | head -n 1) || true
  [ "${major:-0}" -ge 17 ] && return
  if command -v apt-get >/dev/null; then command="sudo apt-get update && sudo apt-get install -y default-jre-headless"
  elif command -v dnf >/dev/null; then command="sudo dnf install -y java-21-openjdk-headless"
  elif command -v pacman >/dev/null; then command="sudo pacman -S jre21-openjdk-headless"
  elif command -v zypper >/dev/null; then command="sudo zypper install java-21-openjdk-headless"
  elif command -v apk >/dev/null; then command="sudo apk add openjdk21-jre-headless"
  elif command -v brew >/dev/null; then command="brew install --cask temurin@21"
  else command="conda install -c conda-forge openjdk=21"
  fi
  if grep -qsE '^VERSION_CODENAME=(focal|jammy|bullseye)' /etc/os-release; then command=${command/default-jre/openjdk-17-jre}; fi
  printf 'Spark needs Java 17 or later%s. Install it with:\n\n  %s\n' "${JAVA_HOME:+, and JAVA_HOME has none}" "$command" >&2
  exit 2
}

find_python() {
  local name
  for name in ${PYTHON:-python3 python3.13 python3.12 python3.11}; do
    if "$name" -c 'import sys, venv, ensurepip; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then echo "$name"; return; fi
  done
  echo "mfspark needs Python 3.11 or later with venv (on Debian: sudo apt-get install python3-venv). Set PYTHON to one." >&2
  exit 2
}

use_environment() {
  local folder=$root/$1 group pins stamp python
  shift
  require_java
  if [ ! -x "$folder/bin/python" ]; then
    python=$(find_python)
    "$python" -m venv "$folder"
  fi
  for group in "$@"; do
    pins=$root/conf/requirements/$group.txt stamp=$folder/installed-$group.txt
    if ! cmp -s "$pins" "$stamp"; then
      echo "Installing the $group packages into ${folder#"$root"/}" >&2
      "$folder/bin/python" -m pip install --quiet --no-deps --requirement "$pins"
      "$folder/bin/python" -m pip install --quiet --no-deps --editable "$root"
      cp "$pins" "$stamp"
    fi
  done
  export PATH=$folder/bin:$PATH PYSPARK_PYTHON=$folder/bin/python
  unset SPARK_HOME
}
