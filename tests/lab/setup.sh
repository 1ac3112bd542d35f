#!/usr/bin/env bash
# Installs what the lab needs.
#
#   setup.sh tools DIRECTORY       Kubernetes, etcd and Helm into DIRECTORY/bin, and a Redfish emulator, all pinned
#   setup.sh prometheus DIRECTORY  Prometheus and promtool into DIRECTORY/bin, with no service
#   setup.sh postgres DIRECTORY    PostgreSQL into DIRECTORY/bin, with no service
#   setup.sh cargo-deny DIRECTORY  cargo-deny, pinned, into DIRECTORY/bin
#   setup.sh openapi DIRECTORY     two validators from PyPI, pinned, into DIRECTORY/bin
#   setup.sh biome DIRECTORY       the linter for CSS, pinned, into DIRECTORY/bin
#   setup.sh packages [NAME...]    the container runtime, network tools and NAMEs, from the distribution if missing
set -euo pipefail

kubernetes=1.34.3
helm=4.2.0
etcd=3.4.16
sushy_tools=2.2.0
prometheus=2.34.0
postgres=18.6
cargo_deny=0.19.0
validators=(openapi-spec-validator==0.9.0 check-jsonschema==0.39.0)
biome=2.4.10
architecture=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')

conda_forge() { micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "${@:2}"; }

from_conda_forge() {
  conda_forge "$1" kubernetes-{server,node,client}="$kubernetes" kubernetes-helm="$helm" etcd="$etcd"
}

# Downloads $1 into the current directory, and checks it against the checksum file that its maker publishes at $2.
download() {
  local file=${1##*/} expected
  curl --fail --silent --show-error --location --retry 3 --output "$file" "$1"
  expected=$(curl --fail --silent --show-error --location --retry 3 "$2" |
    awk -v file="$file" 'NF == 1 || $2 == file || $2 == "*" file { print $1 }')
  echo "$expected  $file" | sha256sum --check --strict
}

from_makers() {
  local program url
  mkdir -p "$1/bin"
  cd "$1/bin"
  for program in kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubelet kubectl; do
    url=https://dl.k8s.io/release/v$kubernetes/bin/linux/$architecture/$program
    download "$url" "$url.sha256"
    chmod +x "$program"
  done
  url=https://get.helm.sh/helm-v$helm-linux-$architecture.tar.gz
  download "$url" "$url.sha256sum"
  tar --extract --strip-components=1 --file "${url##*/}" "linux-$architecture/helm"
  url=https://github.com/etcd-io/etcd/releases/download/v$etcd/etcd-v$etcd-linux-$architecture.tar.gz
  download "$url" "${url%/*}/SHA256SUMS"
  tar --extract --strip-components=1 --file "${url##*/}" "etcd-v$etcd-linux-$architecture/etcd"
  rm ./*.tar.gz
}

tools() {
  local directory versions="kubernetes $kubernetes, helm $helm, etcd $etcd"
  directory=$(realpath --canonicalize-missing "$1")
  [[ -f $directory/versions && $(<"$directory/versions") == "$versions" ]] && return
  echo "Installing $versions into $1"
  if command -v micromamba >/dev/null; then from_conda_forge "$directory"; else from_makers "$directory"; fi
  echo "$versions" >"$directory/versions"
}

as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

# conda-forge's package has no promtool, and Debian's server cannot discover pods. Debian's package is only unpacked,
# since installing it would start a server.
install_prometheus() {
  local package url
  [[ -x $1/bin/promtool ]] && return
  echo "Installing Prometheus into $1"
  mkdir -p "$1/bin" "$1/unpacked"
  cd "$1/unpacked"
  if command -v micromamba >/dev/null && command -v apt-get >/dev/null; then
    conda_forge "$PWD/server" prometheus="$prometheus"
    as_root apt-get update -qq
    # Later releases have promtool in a package of its own.
    for package in prometheus $(apt-cache pkgnames promtool); do
      apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$package"
      dpkg --extract "$package"_*.deb .
    done
    mv server/bin/prometheus usr/bin/promtool ../bin
  else
    url=https://github.com/prometheus/prometheus/releases/download/v$prometheus
    download "$url/prometheus-$prometheus.linux-$architecture.tar.gz" "$url/sha256sums.txt"
    tar --extract --strip-components=1 --file ./*.tar.gz
    mv prometheus promtool ../bin
  fi
  rm -rf ../unpacked
}

# Without micromamba, Debian's packages are only unpacked, since installing them would start a server.
install_postgres() {
  local major libraries package
  [[ -x $1/bin/postgres ]] && return
  echo "Installing PostgreSQL into $1"
  if command -v micromamba >/dev/null; then
    conda_forge "$(realpath --canonicalize-missing "$1")" postgresql="$postgres"
    return
  fi
  mkdir -p "$1"
  cd "$1"
  as_root apt-get update -qq
  major=$(apt-cache depends postgresql | sed -n 's/^ *Depends: postgresql-\([0-9]*\)$/\1/p')
  mapfile -t libraries < <(apt-cache depends postgresql{,-client}-"$major" | sed -n 's/^ *Depends: \(lib.*\)/\1/p')
  as_root apt-get install -y -qq --no-install-recommends --no-upgrade "${libraries[@]}"
  apt-get download -qq -o APT::Sandbox::User="$(id -un)" postgresql{,-client}-"$major"
  for package in ./*.deb; do dpkg --extract "$package" .; done
  rm ./*.deb
  ln -s "usr/lib/postgresql/$major/bin" bin
}

install_sushy_tools() {
  compgen -G "$1/lib/*/site-packages/sushy_tools-$sushy_tools.dist-info" >/dev/null && return
  echo "Installing sushy-tools $sushy_tools into $1"
  python3 -c 'import ensurepip' 2>/dev/null || packages python3-venv
  python3 -m venv "$1"
  "$1/bin/python" -m pip install --quiet "sushy-tools==$sushy_tools"
}

install_cargo_deny() {
  [[ -x $1/bin/cargo-deny && $("$1/bin/cargo-deny" --version) == "cargo-deny $cargo_deny" ]] && return
  echo "Installing cargo-deny $cargo_deny into $1"
  if command -v micromamba >/dev/null; then
    conda_forge "$(realpath --canonicalize-missing "$1")" cargo-deny="$cargo_deny"
  else
    cargo install --locked --root "$1" "cargo-deny@$cargo_deny"
  fi
}

install_openapi() {
  [[ -f $1/versions && $(<"$1/versions") == "${validators[*]}" ]] && return
  echo "Installing ${validators[*]} into $1"
  # Debian packs this part of Python apart.
  python3 -c 'import ensurepip' 2>/dev/null || packages python3-venv
  python3 -m venv "$1"
  "$1/bin/pip" install --quiet "${validators[@]}"
  echo "${validators[*]}" >"$1/versions"
}

install_biome() {
  [[ -x $1/bin/biome && $("$1/bin/biome" --version) == "Version: $biome" ]] && return
  echo "Installing Biome $biome into $1"
  if command -v micromamba >/dev/null; then
    conda_forge "$(realpath --canonicalize-missing "$1")" biome="$biome"
  else
    packages npm
    npm install --global --silent --prefix "$1" "@biomejs/biome@$biome"
  fi
}

packages() {
  local PATH=$PATH:/usr/sbin:/sbin missing=() need
  # Each is a program, with its package after a colon where the names differ.
  for need in containerd runc iptables conntrack curl nft:nftables ip:iproute2 setpriv:util-linux readelf:binutils \
    fence_redfish:fence-agents "$@"; do
    command -v "${need%:*}" >/dev/null || missing+=("${need#*:}")
  done
  PATH=/usr/lib/cni:/usr/libexec/cni:/opt/cni/bin command -v ptp >/dev/null || missing+=(containernetworking-plugins)
  ((${#missing[@]})) || return 0

  echo "Installing ${missing[*]}"
  if command -v apt-get >/dev/null; then
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
  elif command -v dnf >/dev/null; then
    missing=("${missing[@]/#conntrack/conntrack-tools}")
    as_root dnf install -y -q "${missing[@]/#iproute2/iproute}"
  else
    echo "Neither apt-get nor dnf is here: install these packages yourself, then try again." >&2
    exit 1
  fi
}

case ${1:-} in
  tools)
    (tools "$2")
    install_sushy_tools "$2/sushy"
    ;;
  prometheus) install_prometheus "$2" ;;
  postgres) install_postgres "$2" ;;
  cargo-deny) install_cargo_deny "$2" ;;
  openapi) install_openapi "$2" ;;
  biome) install_biome "$2" ;;
  packages) packages "${@:2}" ;;
  *) echo "usage: setup.sh tools|prometheus|postgres|cargo-deny|openapi|biome DIRECTORY | packages [NAME...]" >&2 && exit 2 ;;
esac
