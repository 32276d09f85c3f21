# Finds or installs what the other scripts need. Source it from the repository's root.
# shellcheck shell=bash

TOOLS=${ANDON_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/andon}
TARGET=$(realpath -m "${CARGO_TARGET_DIR:-target}")
WASM=wasm32-unknown-unknown

# Prints the folder of a conda-forge environment with these packages, creating it the first time.
conda_env() {
    local folder=$TOOLS/$1
    shift
    if [[ ! -e $folder/.complete ]]; then
        if ! command -v micromamba >/dev/null; then
            echo "micromamba is needed to install $*: see https://mamba.readthedocs.io" >&2
            return 1
        fi
        echo "installing $*" >&2
        rm -rf "$folder"
        micromamba create --quiet --yes --prefix "$folder" --override-channels -c conda-forge "$@" >&2 || return
        touch "$folder/.complete"
    fi
    echo "$folder"
}

# Builds the plugins among these crate folders, and puts each into the folder $1 as NAME.wasm.
build_plugins() {
    local into=$1 crate crates=() rust
    rust=$(wasm_rust) || return
    shift
    for crate; do
        if grep -q cdylib "$crate/Cargo.toml"; then crates+=("$(basename "$crate")"); fi
    done
    PATH=$rust/bin:$PATH cargo build --quiet --locked --profile plugin --target $WASM --target-dir "$TARGET/wasm" \
        "${crates[@]/#/--package=}" ${FEATURES:+--features "$FEATURES"} || return
    mkdir -p "$into"
    for crate in "${crates[@]}"; do
        cp "$TARGET/wasm/$WASM/plugin/${crate//-/_}.wasm" "$into/.$crate.partial"
        mv "$into/.$crate.partial" "$into/$crate.wasm"
    done
}

rabbitmq() {
    conda_env "rabbitmq-$1" "rabbitmq-server=$1"
}

python_tools() {
    local folder
    folder=$(conda_env python-3.12 python=3.12 pip pika) || return
    if ! cmp -s tests/requirements.txt "$folder/requirements.txt"; then
        "$folder/bin/pip" install --quiet --requirement tests/requirements.txt >&2 || return
        cp tests/requirements.txt "$folder"
    fi
    echo "$folder"
}

# Node, with its packages in tools/node_modules.
node_tools() {
    local folder packages=(@bytecodealliance/jco@1.42 typescript@7.1 playwright-core@1.66 amqplib@2.4.4)
    folder=$(conda_env node-22 nodejs=22) || return
    if [[ $(cat "$folder/packages" 2>/dev/null) != "${packages[*]}" ]]; then
        PATH=$folder/bin:$PATH npm install --silent --prefix "$folder/tools" "${packages[@]}" >&2 || return
        echo "${packages[*]}" >"$folder/packages"
    fi
    echo "$folder"
}

browser() {
    command -v chromium || command -v chromium-browser || command -v google-chrome && return
    if ((EUID != 0)); then
        echo "the dashboard's test needs Chromium: install it, or name a browser in ANDON_TEST_BROWSER" >&2
        return 1
    fi
    { apt-get update -qq && apt-get install -y -qq --no-install-recommends chromium; } >&2 && command -v chromium
}

# Prints a folder into which these Debian packages are unpacked. They are not installed, so no service starts.
debian_packages() {
    local folder=$TOOLS/$1
    shift
    if [[ ! -e $folder/.complete ]]; then
        echo "unpacking $*" >&2
        mkdir -p "$folder"
        (
            cd "$folder" || exit
            apt-get download -qq "$@" || { apt-get update -qq && apt-get download -qq "$@"; } || exit
            for package in *.deb; do
                dpkg --extract "$package" . || exit
            done
        ) >&2 || return
        touch "$folder/.complete"
    fi
    echo "$folder"
}

# Prints the folder that has promtool. conda-forge's Prometheus lacks it, so it comes out of Debian's.
promtool_folder() {
    local folder
    if command -v promtool >/dev/null; then
        dirname "$(command -v promtool)"
        return
    fi
    folder=$(debian_packages promtool prometheus) || return
    echo "$folder/usr/bin"
}

# Prints the path of libfaketime, which the tests preload into a host to step its wall clock.
faketime_library() {
    local folder
    folder=$(debian_packages faketime libfaketime) || return
    echo "$folder"/usr/lib/*/faketime/libfaketimeMT.so.1
}

# Prints a folder whose bin has the program $2 of these Debian packages, wrapped so that it finds their libraries.
debian_server() {
    local folder name=$1 program=$2
    shift 2
    folder=$(debian_packages "$name" "$@") || return
    if [[ ! -x $folder/bin/$program ]]; then
        local libraries=("$folder"/usr/lib/*-linux-gnu)
        mkdir -p "$folder/bin"
        printf '#!/bin/sh\nLD_LIBRARY_PATH="%s" exec "%s" "$@"\n' "${libraries[0]}" "$folder/usr/sbin/$program" \
            >"$folder/bin/$program"
        chmod +x "$folder/bin/$program"
    fi
    echo "$folder"
}

# Prints the folder of a Rust toolchain that has the WebAssembly target.
wasm_rust() {
    if [[ -d $(rustc --print target-libdir --target $WASM) ]]; then
        rustc --print sysroot
    elif command -v micromamba >/dev/null; then
        conda_env rust-1.96.0 rust=1.96.0 rust-std-$WASM=1.96.0
    else
        rustup target add $WASM >&2 && rustc --print sysroot
    fi
}

# Builds the host ($1: debug or release) and the plugins, and tells tests/rig where everything is.
prepare_rig() {
    export ANDON_TEST_BIN=$TARGET/$1/andon ANDON_TEST_PLUGINS=$TARGET/plugins ANDON_TEST_RABBITMQ ANDON_TEST_PYTHON
    export ANDON_TEST_MAILPIT ANDON_TEST_SERVERS ANDON_TEST_JAVA ANDON_TEST_NODE ANDON_TEST_RUST ANDON_TEST_BROWSER
    export ANDON_TEST_PROMTOOL ANDON_TEST_FAKETIME PYTHONDONTWRITEBYTECODE=1
    export ANDON_TEST_POSTGRES ANDON_TEST_OLD_POSTGRES ANDON_TEST_OLD_MYSQL ANDON_TEST_MARIADB ANDON_TEST_PGBOUNCER
    ANDON_TEST_RABBITMQ=${ANDON_TEST_RABBITMQ:-$(rabbitmq 4.2.5)}
    ANDON_TEST_PYTHON=$(python_tools)/bin/python
    ANDON_TEST_SERVERS=$(conda_env servers postgresql=18 mysql-server=9 redis-server=8)
    ANDON_TEST_POSTGRES=${ANDON_TEST_POSTGRES:-$ANDON_TEST_SERVERS}
    ANDON_TEST_OLD_POSTGRES=$(conda_env postgresql-13 postgresql=13)
    ANDON_TEST_OLD_MYSQL=$(conda_env mysql-5.7 mysql=5.7)
    ANDON_TEST_MARIADB=$(debian_server mariadb mariadbd mariadb-server-core liburing2 libpmem1 libnuma1 libndctl6 \
        libdaxctl1 libkmod2)
    ANDON_TEST_PGBOUNCER=$(debian_server pgbouncer pgbouncer pgbouncer libc-ares2 libevent-2.1-7)
    ANDON_TEST_JAVA=$(command -v javac >/dev/null && command -v java || echo "$(conda_env java openjdk)/bin/java")
    ANDON_TEST_MAILPIT=$(conda_env mailpit mailpit=1)
    ANDON_TEST_NODE=$(node_tools)
    ANDON_TEST_RUST=$(wasm_rust)
    ANDON_TEST_BROWSER=${ANDON_TEST_BROWSER:-$(browser)}
    ANDON_TEST_PROMTOOL=$(promtool_folder)
    ANDON_TEST_FAKETIME=$(faketime_library)
    build_plugins "$ANDON_TEST_PLUGINS" plugins/{channels,examples}/*/ tests/guests/*/
    cargo build --workspace --locked --bins --profile "${1/debug/dev}"
}
