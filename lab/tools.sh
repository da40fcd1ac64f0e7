# shellcheck shell=bash
# Source this file to add the programs that .ci/install installs to PATH.
LAB_TOOLS=${LAB_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/understudy-tools}
export LAB_TOOLS PATH=$LAB_TOOLS/bin:$LAB_TOOLS/python/bin:$PATH
