# Set-up shared by the scripts. Source it; it moves to the repository's root.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

say() { printf '%s\n' "$*" >&2; }

die() {
    say "$*"
    exit 1
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

has_apt() { command -v apt-get >/dev/null; }

# Installs those of the named Debian packages that are absent.
need_packages() {
    local package absent=()
    for package in "$@"; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || absent+=("$package")
    done
    [ ${#absent[@]} = 0 ] && return
    say "Installing with apt-get: ${absent[*]}"
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${absent[@]}" >/dev/null
}

# Installs the named cargo subcommand under target/tools, if it is absent.
need_tool() {
    export PATH=$PATH:$PWD/target/tools/bin
    command -v "$1" >/dev/null && return
    say "Installing $1 under target/tools"
    if [ "$1" = cargo-deny ] && command -v micromamba >/dev/null; then
        micromamba create -y -q -p "$PWD/target/tools-conda" -c conda-forge "$1"
        mkdir -p target/tools/bin && ln -sf "$PWD/target/tools-conda/bin/$1" target/tools/bin
    else
        cargo install --quiet --locked --debug --root target/tools "$1"
    fi
}

RELEASE=cfa939e

# Unpacks the last release into $released, which needs the repository's history.
need_release() {
    released=$PWD/target/release-$RELEASE
    mkdir -p "$released"
    git archive $RELEASE | tar -x -C "$released"
}

need_zookeeper() {
    if [ -n "${ZOOKEEPER_HOME:-}${ZOOKEEPER_CLASSPATH:-}" ] && command -v "${JAVA_HOME:+$JAVA_HOME/bin/}java" >/dev/null; then
        return
    elif has_apt; then
        need_packages zookeeper libslf4j-java
    elif command -v brew >/dev/null; then
        brew list zookeeper >/dev/null 2>&1 || { say "Installing with brew: zookeeper" && brew install zookeeper; }
        export ZOOKEEPER_CLASSPATH="$(brew --prefix zookeeper)/libexec/*" JAVA_HOME="$(brew --prefix openjdk)"
    else
        die "ZooKeeper or Java is missing. Install Java, unpack a binary release from zookeeper.apache.org, and set ZOOKEEPER_HOME to its folder."
    fi
}

# The Java and Python clients that the tests and the benchmark run beside ours.
need_peers() {
    has_apt || die "This needs Curator and kazoo as Debian or Ubuntu package them. Elsewhere, use 'cargo test -p CRATE' or a Debian container."
    need_packages libcurator-recipes-java libcurator-discovery-java libslf4j-java python3-kazoo
    command -v javac >/dev/null || need_packages default-jdk-headless
}

# Every feature but kerberos, which needs the system's Kerberos headers.
FEATURES=zk-recipes/backoff,zk-recipes/barrier,zk-recipes/blocking,zk-recipes/counter,zk-recipes/gzip,zk-recipes/metrics,zk-recipes/queue,zk-recipes/sasl,zk-recipes/schedule,zk-recipes/serde,zk-recipes/shard,zk-recipes/tls,zk-recipes/tower
