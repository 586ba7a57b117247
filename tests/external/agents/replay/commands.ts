// Commands that coding agents run, in order, on a small project in several languages.
const SERVE = "sleep 30 >/dev/null 2>&1 & sleep 0.2;";
const COMMIT = "git -c user.name=test -c user.email=test@example.com";

/** `operator` is the one thing that a changed project has otherwise. With "-" its tests fail. */
export const project = (operator) => `
cat > calc.py <<'END'
class Calc:
    def add(self, a, b): return a ${operator} b
END
cat > test_calc.py <<'END'
import logging, unittest
from calc import Calc
class Adds(unittest.TestCase):
    def test_add(self): self.assertEqual(Calc().add(2, 3), 5)
def test_saves(tmp_path):
    logging.warning("saving to %s", tmp_path)
    assert Calc().add(2, 3) == 6, tmp_path
END
mkdir go js rs rs/src c docs
printf 'module calc\\ngo 1.18\\n' > go/go.mod
cat > go/calc_test.go <<'END'
package calc
import "testing"
func Add(a, b int) int { return a ${operator} b }
func TestAdd(t *testing.T) { t.Log(t.TempDir()); if Add(2, 3) != 5 { t.Fatal(Add(2, 3)) } }
func TestPanics(t *testing.T) { var p *int; _ = *p }
func BenchmarkAdd(b *testing.B) { for i := 0; i < b.N; i++ { Add(i, i) } }
END
echo '{"name": "calc", "version": "1.0.0", "scripts": {"test": "node --test"}}' > js/package.json
echo 'require("node:test")("adds", () => require("node:assert").equal(2 ${operator} 3, 5))' > js/calc.test.js
printf '[package]\\nname = "calc"\\nversion = "0.1.0"\\nedition = "2021"\\n' > rs/Cargo.toml
for name in a b c d; do echo "#[test] fn $name() { assert_eq!(2 ${operator} 3, 5); }"; done > rs/src/lib.rs
printf '#include <stdio.h>\\nint main() { int unused; printf("%%d\\\\n", 2 ${operator} 3); }\\n' > c/calc.c
printf 'CFLAGS = -Wall\\ntest: calc\\n\\ttest $$(./calc) = 5\\n' > c/Makefile
for n in $(seq 30); do echo "Page $n says that add gives $((2 ${operator} 3))." > docs/page$n.md; done
printf '__pycache__\\ntarget\\n' > .gitignore
git init -q -b main . && git add . && ${COMMIT} commit -qm start
`;

/** Their results show the project's change. */
export const REVEALING = [
  "cat calc.py",
  "sha256sum calc.py",
  "md5sum calc.py | cut -c1-8",
  "cksum calc.py",
  "git hash-object calc.py; git log -1 --format=%s",
  "git rev-parse HEAD:calc.py",
  "wc -c docs/page1.md",
  "ls -l docs",
  "grep -rn 'add gives' docs",
  "rg 'add gives'",
  "git show HEAD -- calc.py",
  "git blame calc.py",
  "python3 -m unittest -v",
  "python3 -m pytest",
  "python3 -m pytest -q --tb=no",
  "python3 -m pytest -vv -rA --durations=0 --durations-min=100",
  "time python3 -c 'import calc; print(calc.Calc(), calc.Calc().add(2, 3))'",
  "cd js && npm test",
  "cd js && node --test --test-reporter=spec",
  "cd go && go test -vet=off -v -run Add",
  "cd go && go test -vet=off -json -run Add",
  "cd rs && cargo test --offline --lib",
  "make -C c",
];

/** Their results are the same in the changed project, but for noise. */
export const NOISY = [
  "date; date -u +%FT%T.%NZ; date -R; date +%s",
  "ls -la",
  "ls -l --time-style=full-iso c",
  "stat calc.py",
  "find . -name '*.py' -not -path './.git/*' -printf '%p %t\\n'",
  "mktemp; mktemp -d; mktemp -t calc.XXXXXX",
  "python3 -c 'import tempfile; print(tempfile.mkdtemp(), tempfile.NamedTemporaryFile(suffix=\".json\").name)'",
  "node -p 'fs.mkdtempSync(os.tmpdir() + \"/calc-\")'",
  "echo $$",
  `${SERVE} echo "Started with PID $!"`,
  `${SERVE} ps`,
  `${SERVE} ps aux | grep ' [s]leep 30$'`,
  `${SERVE} ps -ef | grep ' [s]leep 30$'`,
  `${SERVE} pgrep -a sleep`,
  "sh -c 'kill -SEGV $$'; echo ended",
  "time sleep 0.1",
  "python3 -c 'import logging; logging.basicConfig(format=\"%(asctime)s %(message)s\"); logging.error(object())'",
  "python3 -c 'import datetime; print(repr(datetime.datetime.now()), datetime.datetime.now())'",
  "python3 -c 'import socket; s = socket.socket(); s.bind((\"127.0.0.1\", 0)); print(s.getsockname())'",
  "python3 -m cProfile -s name calc.py",
  "python3 -m timeit -n 1000 'sum(range(9))'",
  "python3 -m venv /tmp/env && /tmp/env/bin/pip list --disable-pip-version-check",
  "/tmp/env/bin/pip install --no-index calc",
  'node -e \'process.emitWarning("old"); console.time("load"); console.timeEnd("load"); console.log(new Date())\'',
  "cd js && npm install --offline --no-audit",
  "cd js && npm run missing",
  "cd go && go test -vet=off -run Panics",
  "cd go && go test -vet=off -run None -bench . -benchtime 1000x",
  "cd rs && cargo build --offline",
  "echo 'int f(); int main() { return f(); }' > c/bad.c; gcc c/bad.c",
  "tar czf /tmp/c.tgz c/Makefile && tar tvf /tmp/c.tgz",
  "cp .gitignore /tmp/before; echo dist >> .gitignore; diff -u /tmp/before .gitignore",
  "dd if=/dev/zero of=/dev/null bs=1M count=8",
  "git status; git diff",
  `${COMMIT} stash; git stash list; git stash pop`,
  `git checkout -b work; ${COMMIT} commit -am 'Ignore dist'`,
  "git log --stat -1",
  "git log --oneline --graph --decorate",
  "git log --format='%h %an %ar %s'",
  "git rev-parse HEAD; git branch -v; git reflog",
  "git checkout -q main; git merge work; git reset --hard HEAD~1; git checkout --detach",
];

/** The rules were written without a look at these, so they show what to expect of other commands. */
export const UNSEEN = [
  "uname -a; id; hostname",
  "uptime",
  "df -h . | tail -1",
  "free -m",
  "du -sh docs .git",
  "ls -lt | head -5",
  "ls -lR c js",
  "ls -i calc.py",
  "env | sort",
  "git log -p -1 --date=iso -- calc.py",
  `${COMMIT} revert --no-edit work; ${COMMIT} tag -a v1 -m One; git describe; git show v1 --no-patch`,
  `${COMMIT} cherry-pick work`,
  "git clone . /tmp/copy; git -C /tmp/copy worktree add /tmp/tree; git -C /tmp/copy worktree list",
  "git format-patch -1 --stdout",
  "python3 -m pytest --junitxml /tmp/report.xml -q --tb=no; cat /tmp/report.xml",
  "python3 -m pytest -q --tb=no --durations 5 --durations-min 0",
  "python3 -m pytest -l --log-cli-level INFO --log-cli-format '%(asctime)s %(process)d %(message)s'",
  "python3 -X importtime -c pass 2>&1 | tail -3",
  "python3 -c 'import threading; t = threading.Thread(target=lambda: 1 / 0); t.start(); t.join(); print(t)'",
  'python3 -c \'import subprocess; subprocess.run(["sleep", "1"], timeout=0.1)\'',
  "python3 -c 'import time; t = time.time(); sum(range(10 ** 6)); print(\"Elapsed:\", time.time() - t)'",
  "python3 -m http.server 8123 2>/tmp/log >&2 & sleep 3; curl -sI 127.0.0.1:8123/calc.py; kill $!; cat /tmp/log",
  "python3 -m zipfile -c /tmp/c.zip calc.py; python3 -m zipfile -l /tmp/c.zip",
  "cd js && npm pack --dry-run",
  "cd js && node --test --test-reporter=junit",
  "cd go && go test -vet=off -count=1 -cover -run Add",
  "cd rs && cargo clean && cargo check --offline",
  "make -C c -B -j2",
  "gcc -g -fsanitize=address -x c -o /tmp/crash - <<<'int main() { int a[1]; return a[1]; }' && /tmp/crash",
  "mkdir -p /tmp/out && cp -v calc.py /tmp/out/calc-$(date +%Y%m%d-%H%M%S).py",
];

/** No two runs give the same. */
export const RANDOM = [
  "echo $RANDOM$RANDOM",
  'echo "took $RANDOM$RANDOM ms"',
  'echo "pid $((RANDOM * 99 + RANDOM))"; echo $$',
  "od -An -N4 -tu4 /dev/urandom",
  "od -An -N4 -tx4 /dev/urandom | tr -d ' '; git log --oneline -1",
  "head -c 12 /dev/urandom | base64",
  "cat /proc/sys/kernel/random/uuid",
  "seq 30 | shuf",
  "find docs -type f | shuf",
  "python3 -c 'import random; print(random.random())'",
  "python3 -c 'import random; print(f\"{random.random():.9f} seconds\")'",
  "python3 -c 'import random, datetime as d; print(d.datetime.fromtimestamp(random.randrange(2 ** 31)))'",
  "python3 -c 'import uuid; print(\"Session ID:\", uuid.uuid4())'",
  "python3 -c 'print(hash(\"calc\"))'",
  "python3 -c 'print(set(\"abcdefghijklmnop\"))'",
  "node -p 'Math.random()'",
];
