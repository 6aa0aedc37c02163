#!/usr/bin/env bash
# Records the logs that the excerpt is tested on: real runs of real tools, each of about
# 3,000 lines, with one failure in the middle and harmless talk of errors around it.
#
#   record.sh [NAME...]    writes NAME.log.gz beside this script, by default for every tool
#
# The tools must be on PATH, and PYTHON must name a Python that has pytest.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
PYTHON=${PYTHON:-python3}

verbs=(parses handles_error rejects_invalid reports_failure retries_failed formats survives_panic times_out loads throws_exception)
nouns=(header body cookie query path token frame record index cursor lease)

# each COUNT FUNCTION calls FUNCTION NUMBER NAME for each test, and FUNCTION_bad in the middle.
each() {
  for ((i = 0; i < $1; i++)); do
    if ((i == $1 / 2)); then "$2_bad"; fi
    "$2" "$i" "${verbs[i % 10]}_${nouns[i % 11]}_$i"
  done
}

go_case() {
  local body=
  if (($1 % 7 == 0)); then body="log.Printf(\"ERROR: cannot open ${nouns[$1 % 11]} $1: permission denied\")"; fi
  if (($1 % 31 == 1)); then body="t.Log(\"got the expected error: invalid ${nouns[$1 % 11]}\")"; fi
  echo "func Test_$2(t *testing.T) { $body }"
}
go_case_bad() { echo 'func TestInvoiceTotal(t *testing.T) { t.Errorf("total is 41, should be 42") }'; }
record_go() {
  printf 'module shop\ngo 1.22\n' >go.mod
  { echo 'package shop; import ("log"; "testing")' && each 1400 go_case; } >shop_test.go
  go test -v -vet=off .
}

js_case() {
  local body=
  if (($1 % 25 == 0)); then body="console.error('Error: request $1 failed with status 500')"; fi
  echo "it('${2//_/ }', () => { $body });"
}
js_case_bad() { echo "it('adds up the invoice', () => { assert.strictEqual(41, 42) });"; }
node_suite() { echo "import { it } from 'node:test'; import assert from 'node:assert';" && each "$1" js_case; }
record_node_tap() {
  node_suite 500 >shop.test.mjs
  node --test --test-reporter=tap
}
record_node_spec() {
  node_suite 2900 >shop.test.mjs
  node --test --test-reporter=spec
}
record_vitest() {
  { echo "import assert from 'node:assert';" && each 2600 js_case; } >shop.test.mjs
  vitest run --globals --reporter=verbose
}

py_case() {
  echo "def test_$2():"
  if (($1 % 20 == 0)); then echo "    logging.error('failed to load ${nouns[$1 % 11]} $1')"; else echo "    pass"; fi
}
py_case_bad() { printf 'def test_invoice_total():\n    total = 41\n    assert total == 42\n'; }
record_pytest() {
  { echo 'import logging' && each 2400 py_case; } >test_shop.py
  "$PYTHON" -m pytest -v -o log_cli=true -o log_cli_level=ERROR -p no:cacheprovider
}

c_file() {
  for ((j = 0; j < 16; j++)); do echo "int $2_$j(void) { int error_${nouns[j % 11]}; return 0; }"; done >"unit$(printf %03d "$1").c"
}
c_file_bad() { echo 'int total(void) { return subtotal + 1; }' >unit023_invoice.c; }
record_make() {
  each 46 c_file
  # shellcheck disable=SC2016
  printf 'CFLAGS = -Wall -Werror=format\nall: $(patsubst %%.c,%%.o,$(sort $(wildcard *.c)))\n' >Makefile
  make -k CC=gcc
}

# The trace of module resolution makes the log long, and the list of files follows the errors.
ts_file() { echo "export const n = $1;" >"$2.ts" && echo "import './$2';" >>main.ts; }
ts_file_bad() { echo 'export const total: number = "41";' >invoice.ts; }
record_tsc() {
  each 350 ts_file
  echo '{"compilerOptions": {"noEmit": true, "types": [], "lib": ["es5"]}}' >tsconfig.json
  tsc --traceResolution --explainFiles --pretty false
}

rust_case() {
  local body=
  if (($1 % 20 == 0)); then body="let error_${nouns[$1 % 11]} = 1;"; fi
  echo "#[test] fn $2() { $body }"
}
rust_case_bad() { echo '#[test] fn invoice_total() { assert_eq!(41, 42, "the total is wrong"); }'; }
rust_package() { mkdir src && printf '[package]\nname = "shop"\nversion = "0.1.0"\nedition = "2021"\n' >Cargo.toml; }
record_cargo_test() {
  rust_package
  each 2200 rust_case >src/lib.rs
  cargo test --offline
}
rust_function() { echo "pub fn $2() { let error_${nouns[$1 % 11]} = 1; }"; }
rust_function_bad() { echo 'pub fn total(items: String) -> usize { drop(items); items.len() }'; }
record_cargo_build() {
  rust_package
  each 500 rust_function >src/lib.rs
  cargo build --offline
}

record_mocha() {
  { echo "import assert from 'node:assert';" && each 2900 js_case; } >shop.test.mjs
  mocha shop.test.mjs
  local status=$?
  seq -f 'coverage: src/module%g.js | 100 | 100' 1500
  return $status
}

unittest_case() { py_case "$@" | sed -e 's/^/    /' -e 's/():$/(self):/'; }
unittest_case_bad() { printf '    def test_quote_total(self):\n        self.assertEqual(41, 42)\n'; }
record_unittest() {
  { printf 'import logging, unittest\nclass Shop(unittest.TestCase):\n' && each 1500 unittest_case; } >test_shop.py
  { printf 'import logging, unittest\nclass Cart(unittest.TestCase):\n' && for i in $(seq 1400); do unittest_case "$i" "reports_error_$i"; done; } >test_cart.py
  "$PYTHON" -m unittest -v test_shop
  local status=$?
  "$PYTHON" -m unittest -v test_cart
  return $status
}

perl_case() { echo "ok(1, '${2//_/ }');"; }
perl_case_bad() { echo "is(41, 42, 'invoice total');"; }
record_prove() {
  { echo 'use Test::More;' && each 3000 perl_case && echo 'done_testing;'; } >shop.t
  prove -v --merge shop.t
}

java_method() { echo "Object $2() { return new Integer($1); }"; }
java_method_bad() { echo 'int total() { return "41"; }'; }
record_javac() {
  { echo 'class Shop {' && each 1000 java_method && echo '}'; } >Shop.java
  javac -Xmaxwarns 2000 Shop.java
}

record_java_trace() {
  cat >Shop.java <<'END'
import java.util.logging.*;
public class Shop {
  static int total(int[] items) { return items[3]; }
  public static void main(String[] args) throws Exception {
    for (int i = 0; i < 1300; i++) {
      Logger.getGlobal().info("processed order " + i);
      if (i % 20 == 0) Logger.getGlobal().log(Level.SEVERE, "retrying", new java.io.IOException("connection " + i + " refused"));
      if (i == 650) { Thread t = new Thread(() -> total(new int[2])); t.start(); t.join(); }
    }
    System.exit(1);
  }
}
END
  java Shop.java
}

record_python_trace() {
  cat >shop.py <<'END'
import logging, sys, threading
logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
def total(order):
    return order["price"]
for i in range(2400):
    logging.info("processed order %d", i)
    if i % 25 == 0:
        try:
            int("x%d" % i)
        except ValueError:
            logging.exception("skipping order %d", i)
    if i == 1210:
        worker = threading.Thread(target=total, args=({},))
        worker.start()
        worker.join()
sys.exit(1)
END
  "$PYTHON" shop.py
}

ruby_case() { echo "def test_$2; assert true; end"; }
ruby_case_bad() { echo 'def test_quote_total; assert_equal 42, 41; end'; }
record_ruby() {
  { echo 'require "test/unit"; class Shop < Test::Unit::TestCase' && each 3000 ruby_case && echo end; } >shop_test.rb
  ruby shop_test.rb -v
}

shell_step() { echo "touch $2.txt; cp -v $2.txt out/ || status=1"; }
shell_step_bad() { echo 'cp -v invoice.txt out/ || status=1'; }
record_shell() {
  # shellcheck disable=SC2016
  { echo 'mkdir out' && each 3000 shell_step && echo 'exit $status'; } >deploy.sh
  bash deploy.sh
}

record_linker() {
  for i in $(seq 24); do c_file "$i" "loads_$i"; done
  echo 'int invoice_total(void); int main(void) { return invoice_total(); }' >main.c
  gcc -Wall -c unit*.c
  gcc -o shop main.c
  local status=$?
  gcc -Wall -O1 -c unit*.c
  return $status
}

record_go_json() {
  printf 'module shop\ngo 1.22\n' >go.mod
  { echo 'package shop; import ("log"; "testing")' && each 720 go_case; } >shop_test.go
  go test -json -vet=off .
}

record_jest() {
  { echo "const assert = require('node:assert');" && each 1600 js_case; } >shop.test.js
  echo '{}' >package.json
  jest --verbose
  local status=$?
  seq -f 'coverage: src/module%g.js | 100 | 100' 600
  return $status
}

record_go_panic() {
  printf 'module shop\ngo 1.22\n' >go.mod
  mkdir a b c
  { echo 'package a; import ("log"; "testing")' && for i in $(seq 700); do go_case "$i" "handles_error_$i"; done; } >a/a_test.go
  sed 's/^package a/package c/' a/a_test.go >c/c_test.go
  printf 'package b\nimport "testing"\nfunc TestInvoiceTotal(t *testing.T) {\nvar m map[int]int\nm[1] = 2\n}\n' >b/b_test.go
  go test -v -vet=off -trimpath ./...
}

record_template() {
  for i in $(seq 22); do c_file "$i" "loads_$i"; done
  printf '#include <algorithm>\n#include <vector>\nstruct Item {};\nvoid order(std::vector<Item> &v) { std::sort(v.begin(), v.end()); }\n' >invoice.cc
  gcc -Wall -c unit*.c
  g++ -c invoice.cc
  local status=$?
  gcc -Wall -c unit*.c
  return $status
}

record_git() {
  git init -q -b main .
  for i in $(seq 1500); do echo "$i" >"error_$i.txt"; done
  git add -v .
  git switch release
  local status=$?
  git rm --cached -r .
  return $status
}

record_node_crash() {
  echo "for (let i = 0; i < 1500; i++) console.log(i % 9 ? 'GET /items/' + i + ' 200' : '[error] upstream timed out, retry ' + i);" >serve.js
  echo 'const order = null; console.log(order.price);' >total.js
  node serve.js
  node total.js
  local status=$?
  node serve.js
  return $status
}

# record NAME runs record_NAME in an empty folder, and keeps its output without this machine's paths.
record() {
  local dir
  dir=$(cd "$(mktemp -d)" && pwd -P)
  if (cd "$dir" && mkdir temp && TMPDIR=$dir/temp "record_$1") >"$dir.log" 2>&1; then
    echo "$1 did not fail" >&2
    exit 1
  fi
  sed -E -e "s#$dir#/project#g" -e "s#$HOME#/home#g" \
    -e 's#(\.\./|/)[^ ():]*/(node_modules|lib/python[0-9.]*|lib/ruby|include|bin)/#/\2/#g' "$dir.log" | gzip -9n >"$here/$1.log.gz"
  echo "$1: $(wc -l <"$dir.log") lines"
  rm -r "$dir" "$dir.log"
}

if (($# == 0)); then
  read -ra all <<<"$(compgen -A function record_ | sed 's/^record_//' | tr '\n' ' ')"
  set -- "${all[@]}"
fi
for name; do record "$name"; done
