# shellcheck shell=bash
# Installs what the scripts need. Source it from the repository's root. Downloads go under .tools, which git ignores.

TOOLS="$PWD/.tools"

system_lavapipe() {
    compgen -G "/usr/share/vulkan/icd.d/lvp_icd*.json" | head -n 1 | grep .
}

install_system_lavapipe() {
    if ! system_lavapipe >/dev/null && command -v apt-get >/dev/null; then
        local root=()
        ((EUID == 0)) || root=(sudo)
        "${root[@]}" apt-get update -q
        "${root[@]}" apt-get install -qy mesa-vulkan-drivers libvulkan1
    fi
}

# Prints the path of the driver's manifest.
conda_lavapipe() {
    local prefix="$TOOLS/lavapipe"
    if [[ ! -d "$prefix/share/vulkan" ]]; then
        [[ "$(uname)" == Linux ]] && command -v micromamba >/dev/null || return 1
        micromamba create -qy -p "$prefix" -c conda-forge "mesa-lavapipe=26.2" >&2 || return 1
    fi
    compgen -G "$prefix/share/vulkan/icd.d/lvp_icd*.json" | head -n 1 | grep .
}

# python_tools NAME REQUIREMENT...: installs pinned packages into .tools/NAME, unless they are there.
python_tools() {
    local prefix="$TOOLS/$1"
    shift
    if [[ "$(cat "$prefix/installed" 2>/dev/null)" != "$*" ]]; then
        python3 -m venv --clear "$prefix"
        "$prefix/bin/pip" install -q "$@" >&2
        echo "$*" >"$prefix/installed"
    fi
}
