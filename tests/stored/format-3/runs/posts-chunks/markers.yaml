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
  low mood: I feel sad and empty all the time, and I do not think it will get better.
  no interest: Nothing I used to enjoy means anything to me now.
  sleep and energy: I can barely sleep and I am too exhausted to get through the day.
  worthlessness: I hate myself. I am a failure and a burden on everyone.
  anxiety: I am so anxious and scared, and I keep having panic attacks.
  overload: Everything is falling apart, I cannot cope and I do not know what to do.
  ideation: I want to die and I keep thinking about ending my life.
  attempt: I tried to kill myself and ended up in hospital.
  isolation: I am completely alone and nobody cares about me.
  support: You are not alone. Please stay strong, I am here if you want to talk.
  advice: You should see a doctor or a counsellor, and here is some information that
    may help you.
  recovery: Things are going well for me these days and I feel happy and grateful.
  pastimes: We had a fun weekend with friends, good food, music and a game.
  general interest: Here is an interesting article about work, technology and the
    news.
