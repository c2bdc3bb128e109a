#!/usr/bin/env bash
# A stripped Go server, as a PIE whose null section header patchelf has overwritten.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

conda --no-deps caddy=2.11.2
mkdir site
seq 20000 >site/numbers.txt
echo '{{range (until 50)}}{{mul . . | toString | sha256sum}} {{end}}{{"*a* b" | markdown}}' >site/page.html
cat >Caddyfile <<'END'
{
	admin off
	auto_https off
}
http://:1 {
	bind unix/back.socket
	root site
	templates
	file_server
}
http://:2 {
	bind unix/front.socket
	encode gzip
	reverse_proxy unix/back.socket
}
END

# serve PATH...: asks for each path 200 times over 16 connections, and prints how many answers have each digest.
serve() {
  local path server
  rm -f front.socket back.socket
  "$ROOT/bin/caddy" run --config Caddyfile &
  server=$!
  until [[ -S front.socket && -S back.socket ]]; do sleep 0.1 && kill -0 $server; done
  for path; do
    rm -rf answers
    curl -s --unix-socket front.socket --compressed --parallel --parallel-max 16 --parallel-immediate --create-dirs \
      -o 'answers/#1' "http://caddy/$path?[1-200]"
    sha256sum answers/* | cut -c1-64 | sort | uniq -c
  done
  kill $server
  wait $server
}
train() { serve numbers.txt page.html; }
# A low GOGC makes the collector walk the stacks.
work() { GOGC=10 serve numbers.txt page.html missing; }
judge "$ROOT/bin/caddy"
