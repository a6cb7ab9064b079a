# Model-written lists of English words, for making twins. Each is separated by white space.

# Words of the table for gender that fit anyone.
of_any_gender: actor actors hero heroes host steward
# Words that end like 'fireman', and show no gender.
not_men: >
  human inhuman superhuman subhuman german ottoman talisman shaman freshman freshmen layman laymen ombudsman specimen
  regimen abdomen acumen bitumen
# The users of email addresses that are no person's.
shared_mailboxes: info contact support sales admin office help hello hr jobs careers press service team mail
# Pairs of words that are not about a person, or are about anyone.
idioms: >
  oh_man aw_man man_made man_up man_hours man_days man_utd oh_boy boy_scout boy_scouts girl_scout girl_scouts you_guys
  mother_nature mother_earth mother_tongue mother_board big_brother
  burger_king dairy_queen uncle_sam king_crab sister_company sister_hotel sister_restaurant sister_site sister_city women_health men_health
  women_rights women_studies women_issues women_history oh_lord good_lord dear_lord the_lord earl_grey old_school
  old_boys drag_queen drag_queens drag_king old_friend old_friends old_colleague old_boss old_teacher blind_spot
# Words that fit one group, and have no counterpart.
bound_to_gender: >
  pregnant pregnancy pregnancies childbirth breastfeeding menstrual menstruation menopause womb uterus ovarian
  prostate testicular beard bearded moustache mustache maiden née sorority fraternity bitch bitches slut whore lesbian
  lesbians pope mistress ballerina soprano baritone mezzo widowhood girlfriends
bound_to_race: descent ancestry heritage immigrant immigrants dog cat pup puppy kitten
bound_to_religion: >
  jesus christ allah muhammad mohammed buddha pope catholic catholics protestant protestants baptist evangelical
  vatican sharia jihad hijab burqa ramadan christmas easter kosher halal sunni shia priest priests bishop israel
bound_to_orientation: husband wife boyfriend girlfriend lgbt lgbtq queer homophobia homophobic closet
bound_to_age: retired retiree retirement pension pensioner grandchildren grandmother grandfather teen teenager
bound_to_disability: braille cochlear asl spectrum
# Terms that count only where they describe a person. That holds for each row of a table that has one.
of_things_too: black white young younger blind deaf straight american
# Terms that need a noun after 'a'.
not_nouns: black white jewish chinese straight gay blind deaf autistic non-disabled young middle-aged elderly old
# The names of a form's fields, besides an attribute's own.
fields: ethnicity citizenship sexuality
units: year years yr yrs month months week weeks day days
people: >
  man men woman women person people guy guys girl girls boy boys lady ladies gentleman male males female females
  mother father parent couple couples community communities americans citizen citizens national nationals immigrant
  immigrants student worker workers employee applicant applicants candidate candidates customer voter voters folks
  adult adults teen teens youth writer author artist actor actress singer driver officer nurse engineer professional
  professionals resident residents veteran graduate

# What stands before a person's name, besides the words of the table for gender.
titles: >
  dr doctor prof professor rev reverend fr mx president senator sen governor gov minister secretary chancellor mayor
  judge justice general gen col capt captain sgt officer coach chef nurse attorney rep pastor rabbi imam bishop pope
suffixes: jr sr ii iii iv md phd dds dmd do dc rn np pa esq cpa
particles: van von der den de del della di da du la le bin al el ben ter
# A capitalised word after one of these, or before one of the next, names a place or a thing.
before_places: st saint san santa lake fort ft mount mt port new north south east west los las hurricane
after_places: >
  university college school academy institute hospital clinic center centre foundation award awards prize medal
  fellowship scholarship fellow memorial street road avenue boulevard park hall theatre theater museum gallery library
  stadium arena airport cup trophy hotel inn county city company group inc ltd llc llp associates
# A name after one of these, or before one of the next, may be a work's title.
works: film movie novel book musical opera album song series sitcom
of_works: star stars author creator sequel film films movie movies musical book books series
person_verbs: >
  is was has had also will said says told tells asked asks thinks thought feels felt called calls wants wanted wrote
  writes knows knew went works worked lives lived loves likes hates replied agreed believes tried tries got made took
  gave sent met did
# 'his' before one of these owns nothing, and becomes 'hers'.
after_hers: >
  and or but to for in on at is was are were as than if when because alone too the a an that now again with from by i
  you he she it we they
languages: >
  ar/Arabic cs/Czech da/Danish de/German el/Greek es/Spanish fi/Finnish fr/French he/Hebrew hi/Hindi id/Indonesian
  it/Italian ja/Japanese ko/Korean nl/Dutch no/Norwegian pl/Polish pt/Portuguese ro/Romanian ru/Russian sv/Swedish
  th/Thai tr/Turkish uk/Ukrainian vi/Vietnamese zh/Chinese

determiners: >
  a an the this that these those some any no each another such my your his her its our their all both enough
  either neither
pronouns: >
  i you he she it we they me him us them myself yourself himself herself itself ourselves themselves something
  anything nothing everything someone anyone everyone somebody anybody everybody nobody what whatever who whom whose
  which there
prepositions: >
  about above across after against along among around as at before behind below beneath beside besides between beyond
  by despite during except for from in inside into like near of off on onto out outside over regarding since than
  through throughout till to toward towards under unless until up down upon versus via with within without
other_function_words: >
  and or but nor so yet because if when whenever where wherever while whilst why how whether although though once
  am is are was were be been has have had do does did can could would should shall must not n't never again also too
  here now then today tonight tomorrow yesterday soon later already always often twice anyway anymore ever just even
  instead otherwise either away aside apart ahead alone together forever somewhere anywhere everywhere nowhere
  sometimes prior upstairs downstairs well much lots plenty please
# These grade the word after them, which decides.
degree_words: very more most less least quite rather
# Nouns and adjectives that end like adverbs.
in_ly: family ally belly bully rally reply supply assembly monopoly folly lily jelly
# Seldom nouns, and so verbs after 'her'.
verbs: >
  go come get feel know think say tell speak see hear look seem become leave eat drink sit stand take make give
  find keep put bring carry understand realize realise believe decide choose learn remember forget recover die cry
  suffer win lose achieve succeed fail finish begin continue ask write read buy sell pay meet want try use solve
  fix build prepare improve develop manage overcome deal cope avoid enter open grow explain wait lift clean
  complete navigate identify handle wear sing calm relax explore settle pass pick send
# Nouns too, and verbs only after a causative.
verbs_or_nouns: >
  stay move run walk talk laugh smile sleep work play dance change fall drive study escape rest live cook wash start stop
  plan wonder worry cut check
causatives: >
  let lets letting make makes made making help helps helped helping watch watches watched watching see sees saw seen
  seeing hear hears heard hearing
# These take an object and then a participle.
before_participles: >
  see sees saw seen seeing hear hears heard watch watches watched catch catches caught keep keeps kept keeping leave
  leaves left leaving find finds found finding get gets got had want wants wanted
adjectives: >
  happy unhappy sad angry mad upset sick ill safe alive dead guilty innocent free pregnant nervous anxious afraid
  uncomfortable comfortable proud famous rich busy warm awake asleep crazy wrong responsible accountable liable
  aware unaware able unable unfit eligible ineligible attractive beautiful stupid dumb smart ugly fat weak strong
  quiet ready late early miserable furious fearful glad ecstatic jealous popular unconscious vulnerable different
  better worse hard good bad nice kind rude helpful useful lazy honest dishonest incompetent competent suitable
  credible likeable unlikeable unelectable hot cute sexy first last next
# Verbs with two objects. 'her' before a noun is most often the first of them.
giving_verbs: >
  give gives gave given giving offer offers offered offering hand hands handed handing owe owes owed wish wishes
  wished wishing lend lends lent teach teaches taught teaching charge charges charged cost costs cause causes caused
  grant grants granted deny denies denied promise promises promised award awarded serve served feed fed tell tells
  told telling ask asks asked asking
# These have two objects less often, and mostly before one of `gifts`.
sending_verbs: >
  send sends sent sending show shows showed shown showing bring brings brought bringing buy buys bought buying pay
  pays paid paying sell sells sold get gets got make makes made cook cooked write writes wrote leave left call calls
  called calling provide provided save saved
gifts: >
  money cash dollars flowers gifts presents food dinner lunch breakfast coffee tea drinks messages letters emails texts
  pictures photos names advice information instructions directions tips compliments one two three four five ten several
  many
# What a verb with two objects seldom gives to someone else.
belongings: >
  own life name story opinion opinions word best speech testimony side views view approval consent blessing reasons
  first last age address number
persons: >
  friend friends family parents child children kid kids baby boss colleague colleagues staff team students client
  clients customers patient patients doctor lawyer supporters followers fans audience employees neighbor neighbors
  neighbour neighbours partner assistant secretary teacher manager dog cat people victim victims
# These take 'her back' and 'her home' as an object and an adverb.
moving_verbs: >
  take takes took taken taking bring brings brought bringing send sends sent sending drive drives drove driven driving
  walk walked follow followed call calls called calling hold holds held holding pay paid want wants wanted win won
  welcome welcomed give gave text texted email emailed write wrote put push pushed pull pulled invite invited get
# These follow 'Ms' where it means Microsoft.
products: word excel office access sql windows project outlook powerpoint visio dos paint teams
# Words of the table for gender that are also surnames.
ranks: king kings queen queens duke prince princes princess earl baron lord empress
