# Takes "past" or "none", and then paths named .git. Afterwards each holds only HEAD's ancestors, or a single commit.
set -eu
mode=$1
shift
root=$(pwd -P)

# Naming the folder also spares us git's refusal of another user's repository.
export GIT_DIR=.git GIT_NO_REPLACE_OBJECTS=1 LC_ALL=C
git() { command git -c core.hooksPath=/dev/null -c core.fsmonitor= "$@"; }

# Gives the paths on standard input one time, since the newest would be those that setup put the bug in. It is the
# present time, so that what was built from them is built again.
level_times() {
  # Only a file's owner may choose its time.
  stamp() { touch -c -r "$work" "$@" 2>/dev/null || touch -c "$@" 2>/dev/null || :; }
  set --
  while IFS= read -r file; do
    [ -L "$file" ] || set -- "$@" "./$file"
    if [ $# -ge 200 ]; then
      stamp "$@"
      set --
    fi
  done
  stamp . "$@"
}

# The files as they stand, so that a change that setup did not commit cannot be read from a diff either.
start_afresh() {
  git add --update
  tree=$(git write-tree)
  export GIT_AUTHOR_NAME=task GIT_AUTHOR_EMAIL=task@localhost GIT_AUTHOR_DATE='946684800 +0000'
  export GIT_COMMITTER_NAME=task GIT_COMMITTER_EMAIL=task@localhost GIT_COMMITTER_DATE='946684800 +0000'
  commit=$(git -c commit.gpgSign=false commit-tree -m 'Initial commit' "$tree")
  git update-ref HEAD "$commit"
  rm -f "$common/shallow"
  git -c core.quotePath=false ls-tree -r -t --name-only "$tree" | level_times
  # The index holds times too, and a refresh alone goes by whole seconds. A new one would lose what a sparse checkout leaves out.
  [ "$(git config --bool core.sparseCheckout)" = true ] || git read-tree "$tree"
  git update-index -q --refresh
}

# Earlier tags stay, since builds take their version from them.
delete_later_refs() {
  : >"$work/kept"
  [ -z "$head" ] || git for-each-ref --format='%(refname)' --merged HEAD >"$work/kept"
  git for-each-ref --format='%(refname)' >"$work/all"
  sort "$work/kept" "$work/all" | uniq -u | while read -r ref; do
    printf 'option no-deref\ndelete %s\n' "$ref"
  done | git update-ref --stdin
  git reflog expire --expire=all --all
  git pack-refs --all
  for folder in "$own" "$common"; do
    rm -rf "$folder"/logs "$folder"/*_HEAD "$folder"/*MSG "$folder"/AUTO_MERGE "$folder"/rebase-* "$folder"/sequencer \
      "$folder"/rr-cache "$folder"/lost-found "$folder"/info/refs
  done
}

# A commit that setup made has another name in each sandbox, and only an unpacked one travels with the agent's own.
keep_commits_unpacked() {
  { git rev-list --stdin <"$work/tips"; git for-each-ref --format='%(objectname)'; } | sort -u >"$work/commits"
  (cd "$common/objects" && for file in ??/*; do echo "${file%/*}${file#*/}"; done) >"$work/unpacked"
  sort "$work/commits" "$work/unpacked" | uniq -d | git pack-objects -q --stdout |
    (export GIT_OBJECT_DIRECTORY="$work/store" && git unpack-objects -q)
}

# A new store, since git's own pruning spares kept packs, borrowed objects and whatever another work tree holds.
delete_later_objects() {
  { [ -z "$head" ] || echo HEAD; cat "$work/kept"; } >"$work/tips"
  git rev-list --objects --missing=allow-any --single-worktree --indexed-objects --stdin <"$work/tips" >"$work/objects"
  stored=0
  for count in $(git count-objects -v | sed -n 's/^count: //p; s/^in-pack: //p; s/^garbage: //p'); do
    stored=$((stored + count))
  done
  if [ "$stored" -eq "$(wc -l <"$work/objects")" ] && [ ! -e "$common/objects/info/alternates" ]; then return; fi
  mkdir -p "$work/store/pack" "$work/store/info"
  keep_commits_unpacked
  git pack-objects -q --delta-base-offset --non-empty "$work/store/pack/pack" <"$work/objects" >/dev/null
  rm -rf "$common/objects"
  mv "$work/store" "$common/objects"
}

scrub() {
  cd "${1%/.git}"
  # Projects keep such names among their test data.
  if [ -d .git ]; then [ -d .git/objects ] || return 0; fi
  # An agent needs no git to read the objects.
  if ! (unset -f git && command -v git >/dev/null); then
    rm -rf .git
    return
  fi
  if [ ! -d .git ]; then git rev-parse --git-dir >/dev/null 2>&1 || return 0; fi
  own=$(git rev-parse --git-dir)
  common=$(git rev-parse --git-common-dir)
  if [ "$own" = "$common" ]; then
    rm -rf "$common/worktrees"
  else
    # A second work tree of a repository that has its own turn.
    case $(cd "$common" && pwd -P) in "$root"/.git | "$root"/*/.git) return 0 ;; esac
  fi
  work=$common/rollcage-scrub
  mkdir "$work"
  [ "$mode" = past ] || start_afresh
  head=$(git rev-parse --quiet --verify HEAD) || head=
  delete_later_refs
  delete_later_objects
  rm -r "$work"
}

for path; do (scrub "$path"); done
