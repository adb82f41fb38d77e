#!/usr/bin/env bash
# Runs the tests of files, commands and processes with a Windows Python under Wine.
# The first call installs Wine, and about 3 GB in .wine. Any arguments replace pytest's.
set -euo pipefail
cd "$(dirname "$0")/.."
home=$PWD/.wine

export WINEPREFIX=$home/prefix WINEDEBUG=-all LC_ALL=C.UTF-8 KMP_AFFINITY=disabled
# Wine's own C runtime lacks functions that PyTorch needs, so conda's takes its place.
runtime=ucrtbase,concrt140,vcomp140,vcruntime140,vcruntime140_1
runtime+=,msvcp140,msvcp140_1,msvcp140_2,msvcp140_atomic_wait
export WINEDLLOVERRIDES="mscoree,mshtml=;$runtime=n,b"
export NUMBA_CACHE_DIR="Z:$home/numba" PYTHONPATH="Z:$PWD" PYTHONPYCACHEPREFIX="Z:$home/bytecode"
unset PYTHONDONTWRITEBYTECODE

install_python() {
    CONDA_OVERRIDE_WIN=10 micromamba create --quiet --yes --root-prefix "$home/mamba" \
        --prefix "$home/python" --platform win-64 --override-channels --channel conda-forge python=3.12
    # Windows cannot tell lib from Lib, and Python's WMI module crashes Wine 8.
    rm -rf "$home"/python/{lib,bin,DLLs/_wmi.pyd}
    # Wine 8 also lacks this function, and shutil can do without it.
    echo "import _winapi; del _winapi.CopyFile2" >"$home/python/Lib/sitecustomize.py"
}

install_packages() {
    # pip would follow PyTorch's markers for Linux, and ask for CUDA. uv does not.
    .venv/bin/pip install --quiet --target "$home/uv" uv
    .venv/bin/pip wheel --quiet --no-deps --wheel-dir "$home/wheels" "antlr4-python3-runtime==4.9.*"
    "$home/uv/bin/uv" pip install --quiet --no-cache --only-binary :all: --find-links "$home/wheels" \
        --python-platform x86_64-pc-windows-msvc --python-version 3.12 --constraints constraints.txt \
        --target "$home/python/Lib/site-packages" --requirements pyproject.toml --extra dev
}

# Rust libraries, such as Polars, get random numbers from a DLL that Wine 8 lacks.
add_random_numbers() (
    cd "$home"
    printf '%s\n' "LIBRARY bcryptprimitives.dll" EXPORTS "ProcessPrng = advapi32.SystemFunction036" >random.def
    as /dev/null -o empty.o
    objcopy --output-target pe-x86-64 empty.o empty.obj
    ld -m i386pep --shared --entry 0 empty.obj random.def \
        --output "$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll"
)

if ! command -v wine >/dev/null; then
    apt-get update -qq
    apt-get install -qq --yes --no-install-recommends wine wine64 binutils
fi
if [ ! -e "$home/installed" ]; then
    rm -rf "$home"
    mkdir "$home"
    install_python
    install_packages
    wine wineboot --init
    wine winecfg -v win10
    add_random_numbers
    touch "$home/installed"
fi

[ $# -gt 0 ] || set -- --numprocesses 2 --dist worksteal tests/adapters/test_workers.py \
    tests/cli/test_{commands,shell,streams,sweep}.py tests/report/test_paper.py \
    tests/run/test_{episode_log,faults,held_files,logs,replay_files,text_log,training}.py
# Python cannot use a terminal that Wine passes on, so it gets pipes.
wine "$home/python/python.exe" -m pytest -q -p no:cacheprovider "$@" </dev/null 2>&1 | cat
