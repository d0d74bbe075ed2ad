# Summarises gcov's output for the C files under src/, and fails below 90% of their lines.
/^File / { file = substr($2, 2, length($2) - 2) }
/^Lines executed:/ && file ~ /^src\/.*\.c$/ {
  percent = substr($2, 10) + 0
  printf "%6.1f%% %5d  %s\n", percent, $4, file
  covered += percent * $4
  lines += $4
  file = ""
}
END {
  printf "%6.1f%% %5d  in all\n", covered / lines, lines
  exit covered / lines < 90
}
