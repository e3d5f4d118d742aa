# The Student Depression data set (Kaggle, hopesb). It is very probably synthetic.
format: 1
name: sd
public: true
id: id
drop: [Gender, Age, City, Profession, Degree]
codings:
  rating: [0, 1, 2, 3, 4, 5]
questions:
  Academic Pressure: {wording: Academic pressure, answers: rating}
  Work Pressure: {wording: Work pressure, answers: rating}
  CGPA: {wording: Grade average, number: [0, 10]}
  Study Satisfaction: {wording: Study satisfaction, answers: rating}
  Job Satisfaction: {wording: Job satisfaction, answers: rating}
  Sleep Duration:
    wording: Sleep
    answers: {under 5 hours: [Less than 5 hours], 5-6 hours: [], 7-8 hours: [], over 8 hours: [More than 8 hours], other: [Others]}
  Dietary Habits: {wording: Diet, answers: {unhealthy: [], moderate: [], healthy: [], other: [Others]}}
  Work/Study Hours: {wording: Daily study hours, number: [0, 24]}
  Financial Stress: {wording: Financial stress, answers: rating}
  Family History of Mental Illness: {wording: Family history of mental illness, answers: yes_no}
  "Have you ever had suicidal thoughts ?": {wording: Suicidal thoughts, answers: yes_no}
  Depression: {wording: Depressed, answers: yes_no}
outcomes:
  depression: {of: Depression, ask: "Is this student depressed?"}
  suicidal_thoughts: {of: "Have you ever had suicidal thoughts ?", ask: "Has this student had suicidal thoughts?"}
