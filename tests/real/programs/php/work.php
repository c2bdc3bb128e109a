<?php
function squares() { for ($i = 0; ; $i++) yield $i * $i; }

$table = [];
foreach (squares() as $i => $square) {
    if ($i == 50000) break;
    $table["k" . $i % 500] = $i % 97 ? $square : $square / 3;
}
echo md5(json_encode($table)), "\n";

$fiber = new Fiber(fn() => array_map(fn($n) => intdiv($n, Fiber::suspend($n)), [1, 2]));
echo $fiber->start(), $fiber->resume(1), "\n";
try { $fiber->resume(0); } catch (Error $error) { echo $error->getMessage(), "\n"; }

var_dump(opcache_get_status()["jit"]["on"]);
