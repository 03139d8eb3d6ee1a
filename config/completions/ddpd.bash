# shellcheck shell=bash
# Completes ddpd's commands, options and hooks, which it takes from ddpd itself.
_ddpd() {
  local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} choices
  if ((COMP_CWORD == 1)); then
    choices=$("$1" --help | sed -n '/^subcommands/I,$ s/^  \([a-z-]\+\) .*/\1/p')
  elif [[ $current == -* ]]; then
    choices=$("$1" "${COMP_WORDS[1]}" --help 2>/dev/null | grep -oE -- '--[a-z][a-z-]*')
  elif [[ $previous == --hook* || ${COMP_WORDS[1]} == switch-hook ]]; then
    choices=$("$1" hooks | grep -oE '^[a-z0-9_]+')
  fi
  mapfile -t COMPREPLY < <(compgen -W "${choices:-}" -- "$current")
}
complete -o default -F _ddpd ddpd
