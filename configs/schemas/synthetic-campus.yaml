# A synthetic survey, generated when a surveys/ config is given no data.
format: 1
name: synthetic-campus
public: true
id: id
codings:
  frequency: {never: [0], sometimes: [1], often: [2], mostly: [3]}
questions:
  sad: {wording: Sad, answers: frequency}
  tired: {wording: Tired, answers: frequency}
  lonely: {wording: Lonely, answers: frequency}
  worried: {wording: Worried, answers: frequency}
  sleepless: {wording: Sleepless, answers: frequency}
  missed_days: {wording: Days missed, number: [0, 20]}
  counselling: {wording: In counselling, answers: yes_no}
scales:
  distress:
    wording: Distress
    items: [sad, tired, lonely]
    bands: {mild: 2, moderate: 6, severe: 9}
outcomes:
  distress: {ask: "How severe is the distress?", severity: true}
  counselling: {ask: "Is this student in counselling?"}
