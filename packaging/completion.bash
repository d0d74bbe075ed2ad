# Bash completion for fusec. Commands, options and schedules come from the program's own help.

_fusec() {
  local program=$1 word=$2 previous=$3 words
  case $previous in
  --arch) words="sm_80 sm_86 sm_89 sm_90 sm_90a sm_100 sm_120" ;;
  --device) words="gpu cpu" ;;
  --dump-after) words="flatten simplify predicates concretize rewrite fuse schedule index" ;;
  --schedule)
    words=$("$program" --schedule help | sed 's/=.*/=/')
    compopt -o nospace 2>/dev/null
    ;;
  -I)
    mapfile -t COMPREPLY < <(compgen -d -- "$word")
    return
    ;;
  -o | -MF | --tuning | --weights)
    mapfile -t COMPREPLY < <(compgen -f -- "$word")
    return
    ;;
  esac

  if [[ -z $words && $word == -* ]]; then
    words=$("$program" --help | grep -oP '(?<=[ \[])--?[A-Za-z][-A-Za-z]*')
  elif [[ -z $words ]]; then
    ((COMP_CWORD == 1)) && words=$("$program" --help | grep -oP '^\S* +fusec \K[a-z|]+(?= )' | tr '|' ' ')
    mapfile -t COMPREPLY < <(compgen -o plusdirs -f -X '!*.fus' -- "$word")
  fi
  mapfile -t -O ${#COMPREPLY[@]} COMPREPLY < <(compgen -W "$words" -- "$word")
}

complete -o filenames -F _fusec fusec
