#!/usr/bin/env bash
# Builds a release into dist/, or into $OUT: an archive for each platform, a .deb for each Linux one, and SHA256SUMS.
#
#   packaging/build.sh                all four platforms
#   packaging/build.sh linux/arm64    only those named
#   packaging/build.sh --quick        only this machine's .deb, from what `go build` has cached; not for release
#
# It needs Go, git, GNU tar and dpkg-deb. $VERSION, such as v1.2.0, takes the place of the one from git.
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022

out=${OUT:-dist}
platforms=("$@")
(($# > 0)) || platforms=(linux/amd64 linux/arm64 darwin/amd64 darwin/arm64)
quick=
if [[ ${1:-} == --quick ]]; then
	quick=1 platforms=("$(go env GOOS)/$(go env GOARCH)")
fi
for platform in "${platforms[@]}"; do
	if [[ ! $platform =~ ^(linux|darwin)/(amd64|arm64)$ ]]; then
		echo "$0: $platform is not linux or darwin, a slash, and amd64 or arm64" >&2
		exit 2
	fi
done

# A tag, or else the last one with the commit's time and id.
git_version() {
	local version
	if ! version=$(git describe --tags --exact-match --match 'v[0-9]*' 2>/dev/null); then
		version=$(git describe --tags --abbrev=0 --match 'v[0-9]*' 2>/dev/null || echo v0.0.0)
		version+=$(TZ=UTC git log -1 --date=format-local:%Y%m%d%H%M%S --format=+git%cd.%h)
	fi
	git diff --quiet HEAD || version+=.dirty
	echo "$version"
}

version=${VERSION:-$(git_version)}
if [[ ! $version =~ ^v[0-9][0-9A-Za-z.+-]*$ ]]; then
	echo "$0: the version $version is not like v1.2.0" >&2
	exit 2
fi
# Every file gets the commit's time, so that one commit always gives the same bytes.
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct)}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$out" "$work/completions"

# compile OS/ARCH prints the path of the binary, and builds it once.
compile() {
	local binary=$work/$1/plaitmq stamp="-s -w -X github.com/plaitmq/plaitmq/internal/cli.stampedVersion=$version"
	if [[ -e $binary ]]; then
		:
	elif [[ -n $quick ]]; then
		go build -ldflags "$stamp" -o "$binary" ./cmd/plaitmq || return
	else
		GOFLAGS="" CGO_ENABLED=0 GOOS=${1%/*} GOARCH=${1#*/} go build -trimpath -buildvcs=false -ldflags "$stamp" -o "$binary" ./cmd/plaitmq || return
	fi
	echo "$binary"
}

# archive BINARY OS/ARCH
archive() {
	local name=plaitmq_${version#v}_${2/\//_}
	mkdir "$work/$name"
	cp -R "$1" LICENSE README.md CHANGELOG.md docs "$work/completions" "$work/$name"
	tar --create --directory "$work" --sort=name --owner=0 --group=0 --numeric-owner --mode=u=rwX,go=rX --mtime="@$SOURCE_DATE_EPOCH" "$name" |
		gzip --no-name >"$out/$name.tar.gz"
	made+=("$name.tar.gz")
}

# deb BINARY ARCH
deb() {
	local root=$work/deb-$2 number=${version#v} compression=(-Zxz)
	number=${number//-/\~} # which sorts before the release, as a pre-release must
	[[ -z $quick ]] || compression=(-Znone)
	install -D "$1" "$root/usr/bin/plaitmq"
	install -Dm644 packaging/plaitmq.service "$root/usr/lib/systemd/system/plaitmq.service"
	install -Dm644 packaging/plaitmq.toml "$root/etc/plaitmq/plaitmq.toml"
	install -Dm644 "$work/completions/plaitmq.bash" "$root/usr/share/bash-completion/completions/plaitmq"
	install -Dm644 "$work/completions/plaitmq.zsh" "$root/usr/share/zsh/vendor-completions/_plaitmq"
	install -Dm644 "$work/completions/plaitmq.fish" "$root/usr/share/fish/vendor_completions.d/plaitmq.fish"
	install -Dm644 LICENSE "$root/usr/share/doc/plaitmq/copyright"
	install -Dm644 -t "$root/usr/share/doc/plaitmq" README.md CHANGELOG.md
	find docs -type f -exec install -Dm644 {} "$root/usr/share/doc/plaitmq/{}" \;
	local size
	size=$(du -sk --apparent-size "$root" | cut -f1)
	install -D -t "$root/DEBIAN" packaging/debian/{postinst,prerm,postrm}
	echo /etc/plaitmq/plaitmq.toml >"$root/DEBIAN/conffiles"
	(cd "$root" && find usr -type f -print0 | LC_ALL=C sort -z | xargs -0 md5sum >DEBIAN/md5sums)
	sed "s/@VERSION@/$number/; s/@ARCH@/$2/; s/@SIZE@/$size/" packaging/debian/control >"$root/DEBIAN/control"
	dpkg-deb --root-owner-group "${compression[@]}" --build "$root" "$out/plaitmq_${number}_$2.deb" >/dev/null
	made+=("plaitmq_${number}_$2.deb")
}

runnable=$(compile "$(go env GOHOSTOS)/$(go env GOHOSTARCH)")
for shell in bash zsh fish; do
	"$runnable" completion "$shell" >"$work/completions/plaitmq.$shell"
done
made=()
for platform in "${platforms[@]}"; do
	binary=$(compile "$platform")
	[[ -n $quick ]] || archive "$binary" "$platform"
	[[ $platform != linux/* ]] || deb "$binary" "${platform#*/}"
done
cd "$out"
sha256sum "${made[@]}" | tee SHA256SUMS
