#!/usr/bin/env bash
# Turns a fault into an exception if the program counter lies within the bounds of its write barrier.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

conda powershell=7.6.6
export POWERSHELL_TELEMETRY_OPTOUT=1 POWERSHELL_UPDATECHECK=Off DOTNET_CLI_TELEMETRY_OPTOUT=1
export DOTNET_EnableDiagnostics=0 DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1
pwsh() { "$ROOT/powershell/pwsh" -NoProfile -NonInteractive "$@"; }
train() { pwsh -Command '1 + 1'; }
work() { pwsh -File "$SRC/work.ps1"; }
judge "$ROOT"/powershell/{libcoreclr,libclrjit}.so
