#!/usr/bin/env bash
# Builds the previous release from git history: its chart and its image, which is tagged coroner:previous.
#
#   previous-release.sh DIRECTORY
set -euo pipefail

release=0.2.0
commit=54bbb679d600f3d250fd565bfd7362610c9b470c

[[ -f $1/commit && $(<"$1/commit") == "$commit" ]] && exit
if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
  echo "Release $release is commit $commit, which this clone lacks. If it is shallow, run: git fetch --unshallow" >&2
  exit 1
fi

echo "Building release $release in $1"
mkdir -p "$1"
rm -rf "$1/source"
git archive --prefix=source/ "$commit" | tar --extract --touch --directory "$1"
make --directory "$1/source" image
cd "$1"
source/deploy/image/pack.sh coroner.tar coroner:previous source/target/image/bin/{coroner,coroner-agent}
echo "$commit" >commit
