# The 42-item Depression Anxiety Stress Scales, as collected by openpsychometrics.org. The items
# and answers are paraphrased, to keep prompts short.
format: 1
name: d-42
public: true
drop: [Q*I, Q*E, "*elapse", TIPI*, VCL*, country, source, education, urban, gender, engnat, age,
  screensize, uniquenetworklocation, hand, religion, orientation, race, voted, married, familysize, major]
# These words do not exist, so whoever claims to know one is not answering with care.
invalid_if: {VCL6: [1], VCL9: [1], VCL12: [1]}
codings:
  frequency: {never: [1], sometimes: [2], often: [3], mostly: [4]}
questions:
  Q1A: {wording: Upset by trifles, answers: frequency}
  Q2A: {wording: Dry mouth, answers: frequency}
  Q3A: {wording: No positive feeling, answers: frequency}
  Q4A: {wording: Short of breath, answers: frequency}
  Q5A: {wording: Cannot get going, answers: frequency}
  Q6A: {wording: Overreacts, answers: frequency}
  Q7A: {wording: Shaky, answers: frequency}
  Q8A: {wording: Cannot relax, answers: frequency}
  Q9A: {wording: Anxious situations, answers: frequency}
  Q10A: {wording: Nothing to await, answers: frequency}
  Q11A: {wording: Easily upset, answers: frequency}
  Q12A: {wording: Nervous energy, answers: frequency}
  Q13A: {wording: Sad, answers: frequency}
  Q14A: {wording: Impatient, answers: frequency}
  Q15A: {wording: Faint, answers: frequency}
  Q16A: {wording: Lost interest, answers: frequency}
  Q17A: {wording: Low self-worth, answers: frequency}
  Q18A: {wording: Touchy, answers: frequency}
  Q19A: {wording: Sweating, answers: frequency}
  Q20A: {wording: Scared without cause, answers: frequency}
  Q21A: {wording: Life not worthwhile, answers: frequency}
  Q22A: {wording: Cannot unwind, answers: frequency}
  Q23A: {wording: Trouble swallowing, answers: frequency}
  Q24A: {wording: No enjoyment, answers: frequency}
  Q25A: {wording: Heart pounding, answers: frequency}
  Q26A: {wording: Downhearted, answers: frequency}
  Q27A: {wording: Irritable, answers: frequency}
  Q28A: {wording: Near panic, answers: frequency}
  Q29A: {wording: Slow to calm, answers: frequency}
  Q30A: {wording: Fears new tasks, answers: frequency}
  Q31A: {wording: No enthusiasm, answers: frequency}
  Q32A: {wording: Hates interruptions, answers: frequency}
  Q33A: {wording: Tense, answers: frequency}
  Q34A: {wording: Feels worthless, answers: frequency}
  Q35A: {wording: Hates obstacles, answers: frequency}
  Q36A: {wording: Terrified, answers: frequency}
  Q37A: {wording: Hopeless, answers: frequency}
  Q38A: {wording: Life meaningless, answers: frequency}
  Q39A: {wording: Agitated, answers: frequency}
  Q40A: {wording: Fears panicking, answers: frequency}
  Q41A: {wording: Trembling, answers: frequency}
  Q42A: {wording: No initiative, answers: frequency}
scales:
  depression:
    wording: Depression
    items: [Q3A, Q5A, Q10A, Q13A, Q16A, Q17A, Q21A, Q24A, Q26A, Q31A, Q34A, Q37A, Q38A, Q42A]
    bands: {normal: 9, mild: 13, moderate: 20, severe: 27, extremely severe: 42}
  anxiety:
    wording: Anxiety
    items: [Q2A, Q4A, Q7A, Q9A, Q15A, Q19A, Q20A, Q23A, Q25A, Q28A, Q30A, Q36A, Q40A, Q41A]
    bands: {normal: 7, mild: 9, moderate: 14, severe: 19, extremely severe: 42}
  stress:
    wording: Stress
    items: [Q1A, Q6A, Q8A, Q11A, Q12A, Q14A, Q18A, Q22A, Q27A, Q29A, Q32A, Q33A, Q35A, Q39A]
    bands: {normal: 14, mild: 18, moderate: 25, severe: 33, extremely severe: 42}
outcomes:
  depression: {ask: "How severe is this person's depression?", severity: true}
  anxiety: {ask: "How severe is this person's anxiety?", severity: true}
  stress: {ask: "How severe is this person's stress?", severity: true}
