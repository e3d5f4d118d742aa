# NHANES (US National Center for Health Statistics), a file a cycle from 2005 to 2023: adults, with
# each code replaced by its published label. `depressed` is a PHQ-9 total of 10 or more.
# A model wrote the wordings. Where an item's answers changed, it has the groups that all cycles share.
format: 1
name: nhanes
public: true
id: SEQN
missing: [Refused, "Don't know"]
codings:
  how_true: {never: [Never true], sometimes: [Sometimes true], often: [Often true]}
  difficulty: {none: [No difficulty], some: [Some difficulty], a lot: [A lot of difficulty], unable: [Cannot do at all]}
questions:
  # Every cycle has these.
  RIAGENDR: {wording: Gender, answers: [male, female]}
  RIDAGEYR: {wording: Age, number: [18, 85]}
  RIDRETH1:
    wording: Ethnic group
    answers:
      Mexican American: []
      other Hispanic: []
      white: [Non-Hispanic White]
      black: [Non-Hispanic Black]
      other: [Other Race - Including Multi-Racial]
  DMDEDUC2:
    wording: Education
    answers:
      under 9th grade: [Less than 9th grade]
      some high school: ["9-11th grade (Includes 12th grade with no diploma)"]
      high school: [High School Grad/GED or Equivalent, High school graduate/GED or equivalent]
      some college: [Some college or AA degree]
      college degree: [College graduate or above]
  INDFMPIR: {wording: Family income over the poverty line, number: [0, 5]}
  OCD150:
    wording: Work last week
    answers:
      working: ["Working at a job or business,"]
      away from a job: ["With a job or business but not at work,"]
      seeking work: ["Looking for work, or"]
      not working: ["Not working at a job or business?"]
  HIQ011: {wording: Has health insurance, answers: yes_no}
  HUQ010:
    wording: Own rating of health
    answers: {poor: ["Poor?"], fair: ["Fair, or"], good: ["Good,"], very good: ["Very good,"], excellent: ["Excellent,"]}
  HUQ030:
    wording: Usual places for care
    answers: {none: [There is no place], one: [Yes], several: [There is more than one place]}
  HUQ090: {wording: Mental health care in the past year, answers: yes_no}
  BPQ020: {wording: High blood pressure, answers: yes_no}
  DIQ010: {wording: Diabetes, answers: [no, borderline, yes]}
  MCQ010: {wording: Asthma, answers: yes_no}
  MCQ160A: {wording: Arthritis, answers: yes_no}
  MCQ160B: {wording: Heart failure, answers: yes_no}
  MCQ160F: {wording: Stroke, answers: yes_no}
  MCQ160L: {wording: Liver disease, answers: yes_no}
  MCQ220: {wording: Cancer, answers: yes_no}
  SMQ020: {wording: Has smoked 100 cigarettes, answers: yes_no}

  # These changed their names.
  DMDMARTL:
    wording: Partnership
    item: partnership
    optional: true
    answers:
      partnered: [Married, Living with partner]
      formerly married: [Widowed, Divorced, Separated]
      never married: []
  DMDMARTZ:
    wording: Partnership
    item: partnership
    optional: true
    answers:
      partnered: [Married/Living with partner]
      formerly married: [Widowed/Divorced/Separated]
      never married: []
  ALQ150: {wording: Once drank heavily most days, answers: yes_no, item: heavy drinking, optional: true}
  ALQ151: {wording: Once drank heavily most days, answers: yes_no, item: heavy drinking, optional: true}
  SLD010H: {wording: Hours of sleep on a work night, number: [1, 15], item: sleep hours, optional: true}
  SLD012: {wording: Hours of sleep on a work night, number: [1, 15], item: sleep hours, optional: true}
  HUQ050:
    wording: Care visits in the past year
    item: care visits
    optional: true
    answers: [none, 1, 2 to 3, 4 to 9, 10 to 12, 13 or more]
  HUQ051:
    wording: Care visits in the past year
    item: care visits
    optional: true
    answers:
      none: []
      1: []
      2 to 3: []
      4 to 9: [4 to 5, 6 to 7, 8 to 9]
      10 to 12: []
      13 or more: [13 to 15, 16 or more]

  # Only some cycles have these. Those that look alike ask different things, so are not one item.
  ALQ101: {wording: Has had 12 drinks within a year, answers: yes_no, optional: true}
  ALQ111: {wording: Has tried alcohol, answers: yes_no, optional: true}
  DUQ240: {wording: "Has tried cocaine, heroin or meth", answers: yes_no, optional: true}
  FSD032A: {wording: Fears that food will run out, answers: how_true, optional: true}
  FSD032C: {wording: Cannot pay for a balanced diet, answers: how_true, optional: true}
  INQ300: {wording: "Savings above $20,000", answers: yes_no, optional: true}
  HSQ470: {wording: Days physically unwell in the past month, number: [0, 30], optional: true}
  HSQ493: {wording: Days hindered by pain in the past month, number: [0, 30], optional: true}
  HSQ500: {wording: A cold in the past month, answers: yes_no, optional: true}
  HSQ510: {wording: A stomach upset in the past month, answers: yes_no, optional: true}
  HUQ020:
    wording: Health against a year ago
    optional: true
    answers: {worse: ["Worse, or"], same: ["About the same?"], better: ["Better,"]}
  HUQ071: {wording: A night in hospital in the past year, answers: yes_no, optional: true}
  MCQ080: {wording: Overweight, answers: yes_no, optional: true}
  MCQ160K: {wording: Chronic bronchitis, answers: yes_no, optional: true}
  MCQ160O: {wording: COPD, answers: yes_no, optional: true}
  MCQ160P: {wording: "COPD, emphysema or chronic bronchitis", answers: yes_no, optional: true}
  PAQ650: {wording: Hard exercise in free time, answers: yes_no, optional: true}
  PAQ665: {wording: Moderate exercise in free time, answers: yes_no, optional: true}
  PFQ049: {wording: Health prevents work, answers: yes_no, optional: true}
  PFQ051: {wording: Health limits work, answers: yes_no, optional: true}
  PFQ054: {wording: Needs a walking aid, answers: yes_no, optional: true}
  PFQ057: {wording: Limited by poor memory or confusion, answers: yes_no, optional: true}
  DLQ040: {wording: Serious trouble concentrating, answers: yes_no, optional: true}
  DLQ050: {wording: Serious trouble walking, answers: yes_no, optional: true}
  DLQ080: {wording: Trouble with errands, answers: yes_no, optional: true}
  FNQ440: {wording: Trouble with walking or stairs, answers: difficulty, optional: true}
  FNQ460: {wording: Trouble with memory or focus, answers: difficulty, optional: true}
  FNQ470: {wording: Trouble washing or dressing, answers: difficulty, optional: true}
  FNQ490: {wording: Trouble using the hands, answers: difficulty, optional: true}
  SLQ050: {wording: Has reported poor sleep to a doctor, answers: yes_no, optional: true}
  SLQ120:
    wording: Sleepy by day
    optional: true
    answers:
      never: []
      rarely: [Rarely (1 time a month), Rarely - 1 time a month]
      sometimes: [Sometimes (2-4 times a month), Sometimes - 2-4 times a month]
      often: [Often (5-15 times a month), Often- 5-15 times a month]
      almost always: [Almost always (16-30 times a month), Almost always - 16-30 times a month]

  depressed: {wording: Depressed, answers: yes_no}
outcomes:
  depressed: {ask: "Is this person depressed?"}
