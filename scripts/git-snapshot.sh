#!/usr/bin/env bash
# Usage: git-snapshot.sh FOLDER    an absolute path
#
# Makes a git repository there, whose branch main holds what users build from, as it is now, committed or not.

source "$(dirname "$0")/common.sh"

repository="${1:?usage: git-snapshot.sh FOLDER}"
snapshot() { git --git-dir="$repository" --work-tree=. -c user.name=attn -c user.email=attn@localhost "$@"; }
git init --quiet --bare "$repository"
snapshot symbolic-ref HEAD refs/heads/main
snapshot add pyproject.toml CMakeLists.txt LICENSE README.md backends cmake examples include
snapshot commit --quiet --no-gpg-sign --no-verify --message snapshot
