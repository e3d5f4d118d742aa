# A synthetic survey, generated when a surveys/ config is given no data.
format: 1
name: synthetic-office
public: true
id: id
codings:
  level: [low, medium, high]
questions:
  workload: {wording: Workload, answers: level}
  conflict: {wording: Conflict, answers: level}
  exhaustion: {wording: Exhaustion, answers: level}
  overtime: {wording: Hours of overtime, number: [0, 30]}
  quitting: {wording: Thinks of quitting, answers: yes_no}
  burnout: {wording: Burnt out, answers: yes_no}
outcomes:
  burnout: {ask: "Is this worker burnt out?"}
