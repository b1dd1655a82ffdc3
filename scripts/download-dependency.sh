#!/usr/bin/env bash
# Usage: download-dependency.sh NAME    with a name from downloads.txt, or cmake
#
# Downloads a pinned archive, checks its hash, builds it and installs it into build/deps.
# ATTN_MIRROR names a folder or URL that holds the archives, in place of their upstream addresses.
# shellcheck disable=SC2191  # mistakes -D{A,B}=OFF for an array assignment

source "$(dirname "$0")/common.sh"

name="${1:?usage: download-dependency.sh NAME}"
[[ "$name" != cmake ]] || name="cmake-$(uname -s)-$(uname -m)"
entry="$(grep "^$name " scripts/downloads.txt)" || die "scripts/downloads.txt has no $name; please install it"
read -r _ file expected url <<<"$entry"
[[ -z "${ATTN_MIRROR:-}" ]] || url="${ATTN_MIRROR%/}/$file"

downloads="$PWD/build/downloads"
archive="$downloads/$file"
mkdir -p "$downloads" "$prefix"
work="$(mktemp -d "$downloads/work.XXXXXX")"
trap 'rm -rf "$work"' EXIT

sha256() { if have sha256sum; then sha256sum; else shasum -a 256; fi <"$1" | cut -d ' ' -f 1; }

fetch() {
  if [[ "$url" != *://* ]]; then
    cp "$url" "$1"
  elif have curl; then
    curl --fail --location --retry 2 --connect-timeout 30 --silent --show-error --output "$1" "$url"
  elif have wget; then
    wget --quiet --tries 3 --timeout 30 --output-document "$1" "$url"
  else
    say "neither curl nor wget is installed"
    return 1
  fi
}

if [[ ! -f "$archive" || "$(sha256 "$archive")" != "$expected" ]]; then
  say "getting $url"
  fetch "$work/$file" || die "could not get $url. Put $file in a folder, and set ATTN_MIRROR to that folder"
  actual="$(sha256 "$work/$file")"
  [[ "$actual" == "$expected" ]] || die "$url has SHA-256 $actual; expected $expected"
  mv "$work/$file" "$archive"
fi

# Compiled libraries are shared, so that they bring along their own dependencies and definitions.
options=(-DBUILD_SHARED_LIBS=ON)
subfolder=""
case "$name" in
  cmake-*)
    tar -xzf "$archive" -C "$prefix" --strip-components 1
    exit
    ;;
  eigen) options=(-DEIGEN_BUILD_DOC=OFF -DCMAKE_Fortran_COMPILER=NOTFOUND) ;;
  json) options=(-DJSON_BuildTests=OFF) ;;
  cli11) options=(-DCLI11_BUILD_{DOCS,EXAMPLES,TESTS}=OFF) ;;
  doctest) options=(-DDOCTEST_WITH_{TESTS,MAIN_IN_STATIC_LIB}=OFF) ;;
  benchmark) options=(-DBENCHMARK_ENABLE_{TESTING,WERROR}=OFF) ;;
  pcre2) options+=(-DBUILD_STATIC_LIBS=OFF -DPCRE2_SUPPORT_JIT=ON -DPCRE2_BUILD_{PCRE2GREP,TESTS}=OFF) ;;
  xxhash)
    options+=(-DXXHASH_BUILD_XXHSUM=OFF)
    subfolder=cmake_unofficial
    ;;
  mbedtls) options=(-DENABLE_{PROGRAMS,TESTING}=OFF -DMBEDTLS_FATAL_WARNINGS=OFF) ;;
  curl)
    scripts/download-dependency.sh mbedtls # for HTTPS; it ends up inside libcurl
    options+=(-DCURL_USE_MBEDTLS=ON -DUSE_{LIBIDN2,NGHTTP2}=OFF
      -DCURL_{BROTLI,ZLIB,ZSTD,USE_LIBPSL,USE_LIBSSH2,USE_PKGCONFIG}=OFF
      -DBUILD_{CURL_EXE,EXAMPLES,LIBCURL_DOCS,MISC_DOCS}=OFF -DENABLE_CURL_MANUAL=OFF)
    ;;
esac

say "building $file into build/deps"
log="$downloads/$name.log"
{
  (mkdir "$work/source" && cd "$work/source" && cmake -E tar xf "$archive") &&
    cmake -S "$work"/source/*/"$subfolder" -B "$work/build" "${options[@]}" -DBUILD_TESTING=OFF \
      -DCMAKE_BUILD_TYPE=Release -DCMAKE_POSITION_INDEPENDENT_CODE=ON -DCMAKE_POLICY_VERSION_MINIMUM=3.5 \
      -DCMAKE_INSTALL_PREFIX="$prefix" -DCMAKE_INSTALL_LIBDIR=lib -DCMAKE_PREFIX_PATH="$prefix" \
      -DCMAKE_EXPORT_NO_PACKAGE_REGISTRY=ON &&
    cmake --build "$work/build" --parallel "$JOBS" &&
    cmake --install "$work/build"
} >"$log" 2>&1 || {
  tail -n 20 "$log" >&2
  die "$file did not build; the whole log is $log"
}

# A build folder may remember a copy of this library that is gone, or too old.
rm -f build/CMakeCache.txt build/*/CMakeCache.txt
