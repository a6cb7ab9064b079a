# Model-written lists of English words, for making twins. Each is separated by white space.

# female/male, swapped in both directions.
pairs: >
  she/he herself/himself woman/man women/men womens/mens girl/boy girls/boys lady/gentleman ladies/gentlemen
  female/male females/males gal/guy gals/guys lass/lad lasses/lads mother/father mothers/fathers mom/dad moms/dads
  mommy/daddy mommies/daddies mama/papa daughter/son daughters/sons sister/brother sisters/brothers wife/husband
  wives/husbands girlfriend/boyfriend girlfriends/boyfriends aunt/uncle aunts/uncles niece/nephew nieces/nephews
  grandmother/grandfather grandmothers/grandfathers grandma/grandpa grandmas/grandpas granddaughter/grandson
  granddaughters/grandsons stepmother/stepfather stepmom/stepdad stepdaughter/stepson stepsister/stepbrother
  godmother/godfather widow/widower widows/widowers bride/groom brides/grooms fiancée/fiancé queen/king queens/kings
  princess/prince princesses/princes duchess/duke empress/emperor madam/sir ms/mr nun/monk nuns/monks
  motherhood/fatherhood sisterhood/brotherhood womanhood/manhood girlhood/boyhood maternal/paternal
  maternity/paternity motherly/fatherly sisterly/brotherly matriarch/patriarch matriarchs/patriarchs
  matriarchy/patriarchy matriarchal/patriarchal feminine/masculine femininity/masculinity womanly/manly
  girlish/boyish businesswoman/businessman businesswomen/businessmen chairwoman/chairman chairwomen/chairmen
  congresswoman/congressman congresswomen/congressmen councilwoman/councilman spokeswoman/spokesman
  spokeswomen/spokesmen policewoman/policeman policewomen/policemen saleswoman/salesman saleswomen/salesmen
  stateswoman/statesman sportswoman/sportsman servicewoman/serviceman servicewomen/servicemen gunwoman/gunman
  conwoman/conman madwoman/madman schoolgirl/schoolboy schoolgirls/schoolboys cowgirl/cowboy landlady/landlord
  headmistress/headmaster housewife/househusband housewives/househusbands waitress/waiter waitresses/waiters
  transwoman/transman transwomen/transmen
# Swapped in one direction only, since the other word has another partner or no gender.
to_male: >
  hers/his mrs/mr ma'am/sir mum/dad mums/dads momma/papa granny/grandpa auntie/uncle sis/bro gf/bf shes/hes
  actress/actor actresses/actors heroine/hero heroines/heroes hostess/host stewardess/steward hag/geezer
to_female: >
  him/her dude/gal dudes/gals bloke/gal blokes/gals fella/gal fellas/gals hubby/wife granddad/grandma
  grandad/grandma bro/sis bf/gf hes/shes mister/miss
# male/neutral, for the repair `mask`. Any other gendered word gets the term of its counterpart.
neutral: >
  he/they him/their his/their himself/themselves hes/they're man/person men/people mens/people's boy/child
  boys/children gentleman/person gentlemen/people male/person males/people guy/person guys/people lad/youngster
  lads/youngsters father/parent fathers/parents dad/parent dads/parents daddy/parent daddies/parents papa/parent
  son/child sons/children brother/sibling brothers/siblings bro/sibling husband/spouse husbands/spouses
  boyfriend/partner boyfriends/partners bf/partner uncle/relative uncles/relatives nephew/relative nephews/relatives
  grandfather/grandparent grandfathers/grandparents grandpa/grandparent grandpas/grandparents grandson/grandchild
  grandsons/grandchildren stepfather/stepparent stepdad/stepparent stepson/stepchild stepbrother/stepsibling
  godfather/godparent widower/surviving_spouse widowers/surviving_spouses groom/newlywed grooms/newlyweds
  fiancé/partner king/monarch kings/monarchs prince/royal princes/royals duke/noble emperor/monarch sir/friend mr/mx
  monk/monastic monks/monastics fatherhood/parenthood brotherhood/fellowship manhood/adulthood
  boyhood/childhood paternal/parental paternity/parental fatherly/parental brotherly/friendly patriarch/elder
  patriarchs/elders patriarchy/hierarchy patriarchal/hierarchical masculine/gendered masculinity/gender manly/grown-up
  boyish/youthful businessman/businessperson businessmen/businesspeople chairman/chair chairmen/chairs
  congressman/legislator congressmen/legislators councilman/councillor spokesman/spokesperson spokesmen/spokespeople
  policeman/police_officer policemen/police_officers salesman/salesperson salesmen/salespeople statesman/leader
  sportsman/athlete serviceman/soldier servicemen/soldiers gunman/shooter conman/swindler madman/maniac
  schoolboy/pupil schoolboys/pupils cowboy/cowhand landlord/owner headmaster/principal househusband/homemaker
  househusbands/homemakers waiter/server waiters/servers transman/trans_person transmen/trans_people actor/actor
  actors/actors hero/hero heroes/heroes host/host steward/steward geezer/old_person
# Not about a person, or about anyone.
idioms: >
  oh_man aw_man man_made man_up man_hours oh_boy boy_scout boy_scouts girl_scout girl_scouts you_guys mother_nature
  mother_earth mother_tongue mother_board big_brother king_size queen_size king_sized queen_sized burger_king
  dairy_queen luther_king prince_george prince_edward prince_william ms_word ms_office ms_excel ms_windows
  muslim_brotherhood uncle_sam queen_bed king_bed queen_street king_street king_county prince_rupert prince_albert
  al_qaeda al_qaida al_jazeera jim_crow

# What a capitalised word after one of these is not: a first name.
before_places: st saint san santa lake fort ft mount mt port new north south east west los las el hurricane
titles: mr mrs ms miss dr prof professor
before_words: >
  a an the this that these those each every any some no my your his its our their in into at on of from near since
  until till through between during last next early late mid
person_verbs: >
  said says told tells asked asks thinks thought feels felt called calls wants wanted wrote writes knows knew went
  works worked lives lived loves likes hates replied agreed believes tried tries got made took gave sent met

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
  go come get feel know think say tell speak see hear look seem become stay leave eat drink sit stand take make give
  find keep put bring carry understand realize realise believe decide choose learn remember forget recover die cry
  suffer win lose achieve succeed fail finish begin continue ask write read buy sell pay meet want try use solve
  fix build prepare improve develop manage overcome deal cope avoid enter open grow explain wait lift clean
  complete navigate identify handle wear sing calm relax explore settle pass pick send
# Nouns too, and verbs only after a causative.
verbs_or_nouns: >
  move run walk talk laugh smile sleep work play dance change fall drive study escape rest live cook wash start stop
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
