# The Mental Health Dataset (Kaggle, bhavikjikadara; CC BY 4.0). Its rows are not people: some
# hundreds of OSMI 2014 respondents were each joined to every row of another table.
format: 1
name: mhd
public: true
drop: [Timestamp, Gender, Country, Occupation]
same_person:
  group: osmi-2014
  columns: [Timestamp, Country, self_employed, family_history, treatment, mental_health_interview, care_options]
crossed_with: [Days_Indoors, Growing_Stress, Changes_Habits, Mental_Health_History, Mood_Swings, Coping_Struggles, Work_Interest, Social_Weakness]
codings:
  maybe: [no, maybe, yes]
questions:
  self_employed: {wording: Self-employed, answers: yes_no}
  family_history: {wording: Family history of mental illness, answers: yes_no}
  treatment: {wording: Sought treatment, answers: yes_no}
  mental_health_interview: {wording: Would raise mental health at interview, answers: maybe}
  care_options: {wording: Knows care options, answers: {no: [], unsure: [Not sure], yes: []}}
  Days_Indoors:
    wording: Days indoors
    answers: {none: [Go out Every day], 1-14: [1-14 days], 15-30: [15-30 days], 31-60: [31-60 days], over 60: [More than 2 months]}
  Growing_Stress: {wording: Growing stress, answers: maybe}
  Changes_Habits: {wording: Changed habits, answers: maybe}
  Mental_Health_History: {wording: Past mental illness, answers: maybe}
  Mood_Swings: {wording: Mood swings, answers: [low, medium, high]}
  Coping_Struggles: {wording: Struggles to cope, answers: yes_no}
  Work_Interest: {wording: Interest in work, answers: maybe}
  Social_Weakness: {wording: Social weakness, answers: maybe}
outcomes:
  Growing_Stress: {ask: "Is this person's stress growing?"}
  Mood_Swings: {ask: "How strong are this person's mood swings?"}
  Coping_Struggles: {ask: "Does this person struggle to cope?"}
