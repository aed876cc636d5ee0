"""The part of a launch script that stops a plan whose hosts the Slurm job does not hold."""

# Expands Slurm's host list, and prints the plan's hosts that are not in it.
_MISSING_HOSTS = r"""
  function short(name) { if (name !~ /^[0-9.]+$/) sub(/[.].*/, "", name); return tolower(name) }
  function hold(list,   before, after, ranges, ends, n, i, number) {
    if (!match(list, /\[[^]]*\]/)) { held[short(list)]; return }
    before = substr(list, 1, RSTART - 1); after = substr(list, RSTART + RLENGTH)
    n = split(substr(list, RSTART + 1, RLENGTH - 2), ranges, ",")
    for (i = 1; i <= n; i++) {
      if (split(ranges[i], ends, "-") == 1) ends[2] = ends[1]
      for (number = ends[1] + 0; number <= ends[2] + 0; number++)
        hold(before sprintf("%0" length(ends[1]) "d", number) after)
    }
  }
  NR == 1 {
    rest = $0
    while (match(rest, /([^],[]|\[[^]]*\])+/)) {
      item = substr(rest, RSTART, RLENGTH); rest = substr(rest, RSTART + RLENGTH); hold(item)
    }
    next
  }
  !(short($1) in held) && !seen[$1]++ && ++count <= 8 { printf "%s%s", (count > 1 ? ", " : ""), $1 }
  END { if (count > 8) printf " and %d more", count - 8 }"""

CHECK_ALLOCATION = f"""\
if [ -n "$SLURM_JOB_NODELIST" ]; then
  # The variable still lists a host that has failed since the job began.
  held=$([ -n "$SLURM_JOB_ID" ] && squeue -h --jobs="$SLURM_JOB_ID" -o %N 2>/dev/null) || held=
  missing=$(printf '%s\\n' "${{held:-$SLURM_JOB_NODELIST}}" | cat - "$here/hosts.txt" | awk '\
{_MISSING_HOSTS}')
  if [ -n "$missing" ]; then
    echo "This plan needs $missing, which the Slurm job does not hold. Plan on the job's own" \\
      "hosts: placer plan --from $here --available slurm --out NEW" >&2
    exit 2
  fi
fi
"""
