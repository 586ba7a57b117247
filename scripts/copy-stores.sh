#!/usr/bin/env bash
# Copies the stores of configs/cluster's pods into a new folder, one for each pod, while they run.
set -euo pipefail
[ $# = 1 ] || { echo "usage: $0 NEW_FOLDER" >&2; exit 2; }

# In one step, since SQLite starts a backup again whenever another process writes between two.
SEND='
const fs = require("node:fs");
const copy = "/data/copy.db";
fs.rmSync(copy, { force: true });
new (require("/app/node_modules/better-sqlite3"))(`/data/store/${process.argv[1]}`, { readonly: true })
  .backup(copy, { progress: () => 2 ** 31 - 1 })
  .then(() => {
    const fd = fs.openSync(copy);
    fs.rmSync(copy);
    fs.createReadStream("", { fd }).pipe(process.stdout);
  });'

copy() {
  mkdir "$folder/$1"
  kubectl --namespace rollcage exec "$1" -- node -e "$SEND" "$2" >"$folder/$1/$2.partial"
  mv "$folder/$1/$2"{.partial,}
}

folder=$1
mkdir -m 700 "$folder"
gateways=$(kubectl --namespace rollcage get statefulset gateway --output 'jsonpath={.spec.replicas}')
# The ledger first, so that each of its episodes has its session in the later copies.
copy service-0 ledger.db
for ((at = 0; at < gateways; at++)); do copy gateway-$at sessions.db; done
