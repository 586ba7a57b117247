#!/usr/bin/env bash
# Takes the mode of /dev/net/tun and a command. Runs that, as root, on a host with services of its own, beside one that
# stands for the outside. Both are namespaces that lead nowhere else, and end with the command.
set -euo pipefail
[ $$ = 1 ] || exec unshare --net --mount --pid --mount-proc --kill-child bash "$0" "$@"

mount -t tmpfs tmpfs /dev/net
mknod -m "$1" /dev/net/tun c 10 200
shift
resolver=$(mktemp)
echo "nameserver 127.0.0.53" >"$resolver"
chmod 644 "$resolver"
mount --bind "$resolver" /etc/resolv.conf
trap 'umount /etc/resolv.conf; rm "$resolver"' EXIT

exec {outside}< <(exec unshare --net sh -c 'echo $$; exec sleep infinity')
read -r -u $outside pid
ip -batch - <<END
link set lo up
link add out type veth peer name in netns $pid
address add 198.51.100.1/24 dev out
link set out up
route add default via 198.51.100.2
link add idle type bridge
address add 203.0.113.1/24 dev idle
END
nsenter --target "$pid" --net ip -batch - <<END
address add 198.51.100.2/24 dev in
address add 169.254.7.7/32 dev in
link set in up
END

serve='const serve = (...at) => require("node:http").createServer((_, response) => response.end()).listen(...at);'
# It gives the outside's address for any name.
resolve='const dns = require("node:dgram").createSocket("udp4").on("message", (query, { port, address }) => {
  const question = query.subarray(12, query.indexOf(0, 12) + 5);
  const isA = question.at(-3) === 1;
  const answer = isA ? [192, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4, 198, 51, 100, 2] : [];
  dns.send(Buffer.from([query[0], query[1], 129, 128, 0, 1, 0, +isA, 0, 0, 0, 0, ...question, ...answer]), port, address);
});'
read -r < <(nsenter --target "$pid" --net node -e "$serve serve(80, '0.0.0.0', console.log)")
read -r < <(node -e "$serve $resolve
  serve(8000, '0.0.0.0'); serve(8400, '127.0.0.1'); serve(3128, '127.0.0.1'); serve('\0service');
  dns.bind(53, '127.0.0.53', console.log)")
"$@"
