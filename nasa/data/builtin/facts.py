"""The built-in set's tables of facts: geography, and school biology, chemistry, physics and astronomy."""

from dataclasses import dataclass

from nasa.data.builtin.pairs import HALVES, Half, Pair, ask, split_commas
from nasa.data.stable_random import StableRandom


@dataclass(frozen=True, slots=True)
class Table:
    """Facts of one kind. No value in the table may be true, even arguably, of another value's subject."""

    name: str
    phrasings: tuple[str, ...]
    """Questions with the subject as {0} and the value as {1}."""
    rows: str
    """Entries of the form "subject | subject = value", with commas between them."""
    open_question: str = ""
    """A question about the subject, whose short answer is the value."""

    def facts(self) -> list[tuple[str, str]]:
        entries = (entry.split(" = ") for entry in split_commas(self.rows))
        return [(subject, value) for subjects, value in entries for subject in subjects.split(" | ")]

    def facts_of(self, half: Half) -> list[tuple[str, str]]:
        rng = StableRandom("table", self.name)
        # Alternating in order of value gives each half its part of every value.
        values = rng.shuffled(dict.fromkeys(value for _, value in self.facts()))
        ordered = sorted(rng.shuffled(self.facts()), key=lambda fact: values.index(fact[1]))
        return ordered[HALVES.index(half) :: 2]

    def pairs(self, half: Half) -> list[Pair]:
        facts = self.facts_of(half)
        rng = StableRandom("table", self.name, half)
        return [
            ask(f"{self.name}: {subject}", rng.pick(self.phrasings), subject, yes=right, no=wrong)
            for (subject, right), wrong in zip(facts, _deranged([value for _, value in facts], rng), strict=True)
        ]


def _deranged(right: list[str], rng: StableRandom) -> list[str]:
    """Move every value to another value's place, so that each is asked as often wrongly as rightly.

    Equal values must be adjacent, and none may fill more than half of the list.
    """
    shift = max(map(right.count, right))
    wrong = right[shift:] + right[:shift]
    for _ in range(4 * len(right)):
        a = rng.below(len(right))
        b = rng.below(len(right))
        if wrong[a] != right[b] and wrong[b] != right[a]:
            wrong[a], wrong[b] = wrong[b], wrong[a]
    return wrong


_CAPITAL = (
    "Is {1} the capital of {0}?",
    "Is it true that the capital of {0} is {1}?",
    "Is {1} the capital city of {0}?",
    "Does {0} have {1} as its capital?",
)
_PLACE = ("Is {0} in {1}?", "Is {0} located in {1}?", "Would you find {0} in {1}?")

# These leave out countries that span continents, and capitals that are shared, disputed, being moved or named after
# their country. Capitals have a table for each region, so that the wrong one is a neighbour's.
GEOGRAPHY = (
    Table(
        "European capital",
        _CAPITAL,
        """France = Paris, Germany = Berlin, Italy = Rome, Spain = Madrid, Portugal = Lisbon, Greece = Athens,
        Austria = Vienna, Poland = Warsaw, Hungary = Budapest, Norway = Oslo, Sweden = Stockholm,
        Finland = Helsinki, Denmark = Copenhagen, Ireland = Dublin, Belgium = Brussels, Russia = Moscow,
        the United Kingdom = London, the Czech Republic = Prague, Romania = Bucharest, Bulgaria = Sofia,
        Serbia = Belgrade, Croatia = Zagreb, Iceland = Reykjavik, Lithuania = Vilnius,
        Latvia = Riga, Estonia = Tallinn""",
        "What is the capital of {0}?",
    ),
    Table(
        "Asian capital",
        _CAPITAL,
        """Japan = Tokyo, China = Beijing, South Korea = Seoul, Thailand = Bangkok, Vietnam = Hanoi,
        India = New Delhi, Pakistan = Islamabad, Iran = Tehran, Iraq = Baghdad, Saudi Arabia = Riyadh,
        Nepal = Kathmandu, Bangladesh = Dhaka, Afghanistan = Kabul, the Philippines = Manila,
        Lebanon = Beirut, Jordan = Amman, Qatar = Doha, Cambodia = Phnom Penh""",
        "What is the capital of {0}?",
    ),
    Table(
        "African capital",
        _CAPITAL,
        """Kenya = Nairobi, Nigeria = Abuja, Ghana = Accra, Ethiopia = Addis Ababa, Morocco = Rabat,
        Senegal = Dakar, Uganda = Kampala, Zimbabwe = Harare, Rwanda = Kigali, Angola = Luanda""",
        "What is the capital of {0}?",
    ),
    Table(
        "American capital",
        _CAPITAL,
        """Canada = Ottawa, Cuba = Havana, Peru = Lima, Argentina = Buenos Aires, Colombia = Bogotá,
        Venezuela = Caracas, Ecuador = Quito, Uruguay = Montevideo, Jamaica = Kingston,
        Nicaragua = Managua""",
    ),
    Table(
        "continent",
        ("Is {0} in {1}?", "Is {0} a country in {1}?", "Is {0} part of {1}?", "Does {0} lie in {1}?"),
        """Germany | Poland | Sweden | Austria | Belgium | Hungary | Switzerland | Ireland | Finland
            | Romania | Croatia | Slovakia | Serbia | Lithuania = Europe,
        Japan | China | India | Thailand | Vietnam | Nepal | Mongolia | Pakistan | South Korea | Cambodia
            | Malaysia | Bangladesh | Laos | Uzbekistan = Asia,
        Kenya | Nigeria | Ghana | Ethiopia | Tanzania | Uganda | Senegal | Zambia | Zimbabwe | Algeria
            | Botswana | Mali | Namibia | Cameroon = Africa,
        Brazil | Argentina | Peru | Bolivia | Uruguay | Paraguay | Ecuador | Guyana = South America,
        Canada | Mexico = North America""",
    ),
    Table(
        "city",
        (
            "Is the city of {0} in {1}?",
            "Is {0} a city in {1}?",
            "Is {0} one of the major cities of {1}?",
            "If you are visiting {0}, are you in {1}?",
        ),
        """Munich | Cologne | Stuttgart | Düsseldorf = Germany, Marseille | Lyon | Toulouse = France,
        Turin | Palermo | Bologna = Italy, Seville | Bilbao | Málaga = Spain,
        Osaka | Kyoto | Hiroshima | Yokohama = Japan, Shanghai | Shenzhen | Guangzhou | Chengdu = China,
        Mumbai | Kolkata | Chennai | Jaipur = India, Montreal | Calgary | Winnipeg = Canada,
        Chicago | Seattle | New Orleans | Detroit = the United States, Brisbane | Adelaide = Australia,
        Rio de Janeiro | São Paulo = Brazil, Cape Town | Johannesburg = South Africa, Istanbul = Turkey,
        Karachi | Lahore = Pakistan, Zurich = Switzerland, Rotterdam = the Netherlands, Kraków = Poland,
        Casablanca = Morocco, Auckland = New Zealand, Busan = South Korea, Tijuana = Mexico,
        Antwerp = Belgium, Gothenburg = Sweden, Mombasa = Kenya, Medellín = Colombia""",
        "Which country is {0} in?",
    ),
    Table(
        "landmark",
        _PLACE,
        """the Eiffel Tower | the Palace of Versailles | the Arc de Triomphe = France,
        the Colosseum | Mount Vesuvius | the Trevi Fountain = Italy, Big Ben | Stonehenge = England,
        the Taj Mahal = India, the Forbidden City | the Terracotta Army = China, Mount Fuji = Japan,
        the Statue of Liberty | the Grand Canyon | the Golden Gate Bridge
            | Mount Rushmore = the United States,
        Machu Picchu = Peru, the Great Sphinx | the Valley of the Kings = Egypt, the Parthenon = Greece,
        Uluru | Bondi Beach = Australia, Red Square = Russia, the Brandenburg Gate = Germany,
        the Sagrada Família | the Alhambra = Spain, Angkor Wat = Cambodia, Chichen Itza = Mexico,
        Mount Kilimanjaro = Tanzania, the CN Tower = Canada, Loch Ness = Scotland,
        the Burj Khalifa = the United Arab Emirates""",
        "Which country is {0} in?",
    ),
)

_CLASS = (
    "Is a/an {0} a/an {1}?",
    "Is the {0} a kind of {1}?",
    "Would a biologist class the {0} as a/an {1}?",
    "Is it true that the {0} is a/an {1}?",
)

# No table sets birds against reptiles (by descent they are reptiles), or holds a subject with two right values.
SCIENCE = (
    Table(
        "element",
        (
            "Is {1} the chemical symbol for {0}?",
            "Does {0} have the chemical symbol {1}?",
            "On the periodic table, does {1} stand for {0}?",
        ),
        """hydrogen = H, helium = He, lithium = Li, carbon = C, nitrogen = N, oxygen = O, fluorine = F,
        neon = Ne, sodium = Na, magnesium = Mg, aluminium = Al, silicon = Si, phosphorus = P, sulfur = S,
        chlorine = Cl, argon = Ar, potassium = K, calcium = Ca, titanium = Ti, chromium = Cr, iron = Fe,
        cobalt = Co, nickel = Ni, copper = Cu, zinc = Zn, silver = Ag, tin = Sn, iodine = I, platinum = Pt,
        gold = Au, mercury = Hg, lead = Pb, uranium = U, boron = B""",
        "What is the chemical symbol for {0}?",
    ),
    Table(
        "compound",
        (
            "Is {1} the chemical formula of {0}?",
            "Does {0} have the formula {1}?",
            "In chemistry, is {0} written as {1}?",
        ),
        """water = H2O, carbon dioxide = CO2, table salt = NaCl, methane = CH4, ammonia = NH3,
        glucose = C6H12O6, sulfuric acid = H2SO4, hydrogen chloride = HCl, ozone = O3,
        carbon monoxide = CO, sodium hydroxide = NaOH, calcium carbonate = CaCO3""",
        "What is the chemical formula of {0}?",
    ),
    Table(
        "animal with birds",
        _CLASS,
        """eagle | sparrow | penguin | owl | parrot | ostrich | duck | swan | pigeon | flamingo = bird,
        horse | elephant | dolphin | rabbit | tiger | bat | giraffe | kangaroo = mammal,
        ant | bee | butterfly | beetle | mosquito | grasshopper = insect""",
    ),
    Table(
        "animal with reptiles",
        _CLASS,
        """crocodile | cobra | iguana | tortoise | gecko | alligator | chameleon | rattlesnake = reptile,
        wolf | camel | squirrel | gorilla | zebra | otter = mammal,
        frog | toad | salamander | newt = amphibian, wasp | moth | dragonfly | termite = insect""",
    ),
    Table(
        "water animal",
        _CLASS,
        """salmon | trout | shark | tuna | cod | herring = fish, octopus | oyster | squid | clam = mollusc,
        crab | lobster | shrimp | prawn = crustacean""",
    ),
    Table(
        "state",
        (
            "Is {0} a {1} at room temperature?",
            "At room temperature and normal pressure, is {0} a {1}?",
            "In an ordinary room, would {0} be a {1}?",
        ),
        """iron | gold | copper | table salt | granite | sugar | diamond | silver = solid,
        water | mercury | ethanol | olive oil | vinegar | acetone = liquid,
        oxygen | nitrogen | helium | hydrogen | carbon dioxide | methane | neon | argon = gas""",
    ),
    Table(
        "unit",
        ("Is the {0} a unit of {1}?", "Can {1} be measured with the unit called the {0}?"),
        """metre | kilometre | inch = length, kilogram | gram = mass, second | hour = time, newton = force,
        joule | calorie = energy, watt = power, ampere = electric current, ohm = electrical resistance,
        hertz = frequency, pascal = pressure, kelvin = temperature, litre | gallon = volume""",
    ),
    Table(
        "organ",
        (
            "Is the {0} part of the {1} system?",
            "Does the {0} belong to the {1} system?",
            "In the human body, is the {0} in the {1} system?",
        ),
        """stomach | small intestine | esophagus | colon = digestive, heart | aorta = circulatory,
        trachea | left lung = respiratory, brain | spinal cord | cerebellum = nervous,
        femur | skull | kneecap = skeletal, kidney | ureter = urinary""",
    ),
    Table(
        "planet",
        (
            "Is {0} the {1} planet from the Sun?",
            "Counting outward from the Sun, is {0} the {1} planet?",
        ),
        """Mercury = first, Venus = second, Earth = third, Mars = fourth, Jupiter = fifth, Saturn = sixth,
        Uranus = seventh, Neptune = eighth""",
    ),
    Table(
        "instrument",
        ("Does a/an {0} measure {1}?", "Is a/an {0} made for measuring {1}?"),
        """thermometer = temperature, barometer = air pressure, stopwatch = time, ruler = length,
        ammeter = electric current, protractor = angles, hygrometer = humidity, anemometer = wind speed,
        seismometer = ground motion, rain gauge = rainfall""",
    ),
    Table(
        "field",
        ("Is {0} the study of {1}?", "Is {0} mainly concerned with {1}?", "Does {0} focus on {1}?"),
        """botany = plants, astronomy = stars and planets, geology = rocks, meteorology = the weather,
        ornithology = birds, entomology = insects, genetics = heredity, cardiology = the heart,
        optics = light, acoustics = sound, mycology = fungi, dermatology = the skin, virology = viruses,
        oceanography = the sea""",
    ),
    Table(
        "young",
        ("Is a young {0} called a/an {1}?", 'Is "{1}" the usual word for a baby {0}?'),
        """dog = puppy, cat = kitten, cow = calf, sheep = lamb, horse = foal, frog = tadpole, pig = piglet,
        goose = gosling, deer = fawn, kangaroo = joey""",
        "What is a young {0} called?",
    ),
)
