format: 1
pronouns_and_negation:
  first person:
    typical: 0.06
    words:
    - i
    - me
    - my
    - mine
    - myself
  second person:
    typical: 0.025
    words:
    - you
    - your
    - yours
    - yourself
    - yourselves
    - u
    - ur
  negation:
    typical: 0.025
    words:
    - 'no'
    - not
    - never
    - nothing
    - nobody
    - none
    - nowhere
    - neither
    - nor
vocabulary:
  sadness:
    typical: 0.005
    words:
    - sad
    - sadness
    - unhappy
    - miserable
    - depressed
    - depression
    - cry
    - crying
    - cried
    - tears
    - alone
    - lonely
    - empty
    - numb
    - hopeless
    - helpless
    - worthless
    - useless
    - failure
    - hurt
    - hurts
    - pain
    - broken
  fear:
    typical: 0.003
    words:
    - afraid
    - scared
    - fear
    - terrified
    - anxious
    - anxiety
    - panic
    - worry
    - worried
    - worrying
    - nervous
    - stress
    - stressed
    - overwhelmed
    - nightmares
  anger:
    typical: 0.003
    words:
    - hate
    - hated
    - angry
    - anger
    - mad
    - furious
    - annoyed
    - frustrated
    - sick
    - stupid
    - awful
    - horrible
    - terrible
    - worse
    - worst
    - fuck
    - fucking
    - shit
  warmth:
    typical: 0.012
    words:
    - good
    - great
    - nice
    - glad
    - happy
    - love
    - fun
    - hope
    - thanks
    - thank
    - luck
    - enjoy
    - awesome
    - amazing
    - best
    - better
    - helpful
    - interesting
  exhaustion:
    typical: 0.001
    words:
    - tired
    - exhausted
    - drained
    - sleep
    - sleepless
    - insomnia
    - awake
    - fatigue
    - anymore
  death:
    typical: 0.002
    words:
    - die
    - dying
    - died
    - dead
    - death
    - kill
    - killing
    - suicide
    - suicidal
    - overdose
sentences:
  no interest: I have little interest or pleasure in doing anything.
  low mood: I feel down, depressed and hopeless.
  no sleep: I cannot sleep at night.
  no energy: I am tired all the time and have no energy.
  no appetite: I can barely eat.
  worthless: I feel worthless, I am a failure.
  no concentration: I cannot concentrate on anything.
  wish to be dead: I wish I were dead.
  wish not to wake: I wish I could go to sleep and never wake up.
  ideation: I think about killing myself.
  long ideation: I have been suicidal for years.
  plan: I have a plan to end my life.
  attempt: I tried to kill myself.
  overdose: I took an overdose and woke up in the hospital.
  self-harm: I cut myself.
  shared experience: I have been there too, I felt the same way.
  diagnosis: I was diagnosed with depression and I take medication.
  burden: I am a burden to everyone.
  lonely: I have no friends and I am so lonely.
  anxious: I feel nervous, anxious and on edge.
  worry: I cannot stop worrying.
  panic: I had a panic attack.
  dread: I am terrified that something awful will happen.
  anger: I am so angry and frustrated.
  overwhelmed: I am overwhelmed and I cannot take it anymore.
  flashbacks: I keep having flashbacks and nightmares.
  crying: I cannot stop crying.
  helpless: I do not know what to do.
  money: I have no money and I am about to lose my home.
  abuse: He hurt me and I am afraid of him.
  bodily distress: My chest hurts and I feel sick.
  plea: Please do not kill yourself.
  sympathy: I am sorry you are going through this.
  offer to talk: You can message me if you want to talk.
  referral: You should talk to a therapist or call a hotline.
  encouragement: Things will get better for you, hang in there.
  friend at risk: My friend is suicidal and I want to help.
  bereaved: My brother died by suicide.
  better: I am feeling much better now.
  proud: I am happy and proud of my progress.
  thanks: Thank you so much for your help.
  tips: Here are some tips that worked for me.
  relationship: We met a few years ago and started dating.
  survey: Please take part in our survey.
  question: Does anyone have any recommendations?
  ordinary day: It was an ordinary day at work.
