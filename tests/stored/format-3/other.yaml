name: other
id: id
codings:
  level: [low, medium, high]
questions:
  load: {wording: Workloads, answers: level}
  quarrels: {wording: Conflicts, answers: level}
  drained: {wording: Exhausted, answers: level}
  extra: {wording: Hours of extra overtime, number: [0, 30]}
  leaving: {wording: Thinks of quitting soon, answers: yes_no}
  spent: {wording: Is burnt out, answers: yes_no}
outcomes:
  spent: {ask: "Is this worker burnt out?"}
