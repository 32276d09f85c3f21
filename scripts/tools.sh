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

# Runs cargo with a toolchain that has the WebAssembly target.
wasm_cargo() {
    if [[ -d $(rustc --print target-libdir --target $WASM) ]]; then
        cargo "$@"
    elif command -v micromamba >/dev/null; then
        local rust
        rust=$(conda_env rust-1.96.0 rust=1.96.0 rust-std-$WASM=1.96.0) || return
        PATH=$rust/bin:$PATH cargo "$@"
    else
        rustup target add $WASM && cargo "$@"
    fi
}

# Builds the plugins among these crate folders, and puts each into the folder $1 as NAME.wasm.
build_plugins() {
    local into=$1 crate crates=()
    shift
    for crate; do
        if grep -q cdylib "$crate/Cargo.toml"; then crates+=("$(basename "$crate")"); fi
    done
    wasm_cargo build --quiet --locked --profile plugin --target $WASM --target-dir "$TARGET/wasm" \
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
    conda_env python-3.12 python=3.12 pip pika
}

# Builds the host ($1: debug or release) and the plugins, and tells tests/rig where everything is.
prepare_rig() {
    export ANDON_TEST_BIN=$TARGET/$1/andon ANDON_TEST_PLUGINS=$TARGET/plugins ANDON_TEST_RABBITMQ ANDON_TEST_PYTHON
    export ANDON_TEST_MAILPIT ANDON_TEST_SERVERS ANDON_TEST_JAVA
    ANDON_TEST_RABBITMQ=${ANDON_TEST_RABBITMQ:-$(rabbitmq 4.2.5)}
    ANDON_TEST_PYTHON=$(python_tools)/bin/python
    ANDON_TEST_SERVERS=$(conda_env servers postgresql=18 mysql-server=9 redis-server=8)
    ANDON_TEST_JAVA=$(command -v javac >/dev/null && command -v java || echo "$(conda_env java openjdk)/bin/java")
    ANDON_TEST_MAILPIT=$(conda_env mailpit mailpit=1)
    build_plugins "$ANDON_TEST_PLUGINS" plugins/*/ tests/guests/*/
    cargo build --workspace --locked --bins --profile "${1/debug/dev}"
}
