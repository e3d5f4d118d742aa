# OSMI Mental Health in Tech 2014, by Open Sourcing Mental Illness (CC BY-SA 4.0).
format: 1
name: ost
public: true
drop: [Timestamp, Age, Gender, Country, state, comments]
# MHD holds some of the same people.
same_person:
  group: osmi-2014
  columns: [Timestamp, Country, self_employed, family_history, treatment, mental_health_interview, care_options]
codings:
  maybe: [no, maybe, yes]
  unsure: {no: [], unsure: [Don't know, Not sure], yes: []}
  some: {no: [], some: [Some of them], yes: []}
questions:
  self_employed: {wording: Self-employed, answers: yes_no}
  family_history: {wording: Family history of mental illness, answers: yes_no}
  treatment: {wording: Sought treatment, answers: yes_no}
  work_interfere: {wording: Mental health interferes with work, answers: [never, rarely, sometimes, often]}
  no_employees: {wording: Employees, answers: [1-5, 6-25, 26-100, 100-500, 500-1000, more than 1000]}
  remote_work: {wording: Works remotely, answers: yes_no}
  tech_company: {wording: Tech company, answers: yes_no}
  benefits: {wording: Mental health benefits, answers: unsure}
  care_options: {wording: Knows care options, answers: unsure}
  wellness_program: {wording: Wellness program, answers: unsure}
  seek_help: {wording: Employer points to help, answers: unsure}
  anonymity: {wording: Anonymity protected, answers: unsure}
  leave:
    wording: Taking leave
    answers: {very difficult: [], somewhat difficult: [], unsure: [Don't know], somewhat easy: [], very easy: []}
  mental_health_consequence: {wording: Fears disclosing mental illness, answers: maybe}
  phys_health_consequence: {wording: Fears disclosing physical illness, answers: maybe}
  coworkers: {wording: Would tell coworkers, answers: some}
  supervisor: {wording: Would tell supervisor, answers: some}
  mental_health_interview: {wording: Would raise mental health at interview, answers: maybe}
  phys_health_interview: {wording: Would raise physical health at interview, answers: maybe}
  mental_vs_physical: {wording: Employer takes both as seriously, answers: unsure}
  obs_consequence: {wording: Saw coworkers penalized, answers: unsure}
outcomes:
  treatment: {ask: "Has this person sought treatment for a mental health condition?"}
  work_interfere: {ask: "How often does this person's mental health interfere with work?"}
  mental_health_consequence: {ask: "Does this person fear disclosing mental illness to their employer?"}
