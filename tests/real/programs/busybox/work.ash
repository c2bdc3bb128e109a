set -e -o pipefail
trap 'echo signal' USR1
kill -USR1 $$
command eval 'echo $((1 / 0))' 2>/dev/null || echo recovered
seq 20000 | awk '{ sum[$1 % 7] += $1 / 3 } END { for (k in sum) printf "%d %.3f\n", k, sum[k] }' | sort
seq 20000 | bzip2 | bunzip2 | gzip | gunzip | sed -n 's/\(.\)\1\1\1/x/p' | xargs echo | sha256sum
