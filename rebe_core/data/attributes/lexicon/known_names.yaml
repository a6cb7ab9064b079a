# Names that ReBE knows in a text, without their accents. Each list is separated by white space.

# From the US Social Security Administration's births of 1940 to 2020: at least 2,500 births, 90% of one sex.
common:
  female: >
    Aaliyah Abby Abigail Adalyn Adalynn Adeline Adriana Adrianna Adrienne Agnes Aileen Aimee Aisha Alaina Alana Alanna
    Alayna Alejandra Alessandra Alexandra Alexia Alfreda Alice Alicia Alina Alisa Alisha Alison Alissa Alivia Aliyah
    Allie Allison Allyson Alondra Alyson Alyssa Amanda Amaya Amelia Amy Anastasia Andrea Angela Angelia Angelica
    Angelina Angelique Angie Anita Aniya Aniyah Ann Anna Annabelle Anne Annette Annie Antoinette Antonia Arabella Aretha
    Ariana Arianna Arielle Arlene Arya Ashlee Ashleigh Ashley Ashlyn Ashlynn Aubree Audra Audrey Ava Ayana Ayanna Ayla
    Barbara Baylee Beatrice Becky Belinda Bella Bernadette Bernice Bertha Bessie Beth Bethany Betsy Betty Beverly Bianca
    Blanca Bobbi Bonita Bonnie Brandi Breanna Brenda Brenna Briana Brianna Brianne Bridget Bridgette Brielle Britney
    Brittany Brittney Brooklynn Brynn Caitlin Caitlyn Callie Camila Camilla Camille Candace Candice Cara Carissa Carla
    Carly Carmen Carole Caroline Carolyn Carrie Cassandra Cassidy Cassie Catherine Cathleen Cathy Cecelia Cecilia
    Celeste Celia Charlene Chasity Chelsey Cheri Cherie Cheryl Chloe Christa Christi Christie Christina Christine
    Christy Ciara Cierra Cindy Claire Clara Clare Clarissa Claudia Colette Colleen Connie Constance Cora Corinne
    Courtney Cristina Cynthia Daniela Daniella Danielle Danna Daphne Darla Darlene Dasia Deana Deanna Deasia Debbie
    Debora Deborah Debra Delia Delilah Della Delores Demetria Dena Denise Denisha Desiree Diana Diane Dianna Dianne Dina
    Dolores Donna Doreen Doris Dorothy Eboni Edith Edna Eileen Elaina Elaine Eleanor Elena Eliana Elisa Elisabeth Elise
    Eliza Elizabeth Ella Ellen Ellie Eloise Elsa Elsie Emely Emilee Emilia Emilie Emily Emma Erica Ericka Erika Erin
    Esmeralda Esther Ethel Eunice Eva Evangeline Evelyn Everly Faye Felicia Fiona Frances Francesca Francine Gabriela
    Gabriella Gabrielle Gail Gayle Genevieve Geraldine Gianna Gina Giselle Gladys Glenda Gloria Gracie Greta Gretchen
    Gwen Gwendolyn Hailey Haley Hallie Hanna Hannah Harriet Hattie Haylee Hayley Heidi Helen Hilary Hilda Hillary Iesha
    Imani Ingrid Irene Irma Isabel Isabella Isabelle Izabella Jaclyn Jacqueline Jacquelyn Jada Jaleesa Jalisa Jami Jana
    Jane Janelle Janet Janette Janice Janie Janine Janis Janiya Jasmin Jayla Jayne Jazmin Jazmine Jean Jeanette Jeanine
    Jeanne Jeannette Jeannie Jenifer Jenna Jennie Jennifer Jenny Jeri Jessica Jill Jillian Joan Joann Joanna Joanne
    Jocelyn Jodi Jodie Johanna Jolene Joni Jordyn Josephine Josie Joyce Juanita Judith Judy Julia Juliana Julianna
    Julianne Julie Juliet Juliette Julissa Justine Kailey Kaitlin Kaitlyn Kali Kara Karen Kari Karin Karina Karla
    Kassandra Kassidy Kate Katelyn Katelynn Katharine Katherine Kathleen Kathryn Kathy Katie Katrina Kayla Kaylee
    Kayleigh Kaylie Keira Keisha Kelli Kellie Kelsey Kendra Kenisha Kenyetta Keosha Keri Kerri Keyona Khadijah Khloe
    Kiana Kiara Kiera Kimberley Kimberly Kinsley Kira Kirsten Krista Kristen Kristi Kristie Kristin Kristina Kristine
    Kristy Krystal Kyla Kylee Kylie Kyra Lacey Laila Lakeisha Lakesha Lakeshia Lakisha Lana Laquisha Laquita Lara
    Larissa Lashanda Lashonda Latanya Latasha Latesha Latisha Latonia Latonya Latoria Latosha Latoya Latrice Laura
    Lauren Laurie Lauryn Layla Lea Leah Leann Leanna Leanne Leila Leilani Lena Leona Lesley Leticia Lexi Lia Lila
    Liliana Lillian Lillie Lilly Linda Lindsay Lindsey Lisa Lizbeth Lois Lola Londyn Lora Lorena Loretta Lori Lorie
    Lorraine Louise Lucia Lucille Lucinda Lucy Luz Lydia Lyla Lynda Lynette Lynne Macy Madalyn Maddison Madeleine
    Madeline Madelyn Mae Maggie Makayla Makenna Makenzie Malia Mallory Mandy Mara Marcella Marcia Marcy Margaret Margie
    Margo Marguerite Maria Mariah Marian Mariana Marianne Maribel Marie Marilyn Marisa Marisol Marissa Maritza Marjorie
    Marla Marlene Marquita Marsha Martha Mary Maryann Mattie Maureen Maxine Maya Mayra Meagan Megan Meghan Melanie
    Melinda Melissa Meredith Michaela Michele Michelle Mikayla Mila Mildred Mindy Minnie Miriam Mollie Mona Monica
    Monique Mya Nadia Nadine Nancy Naomi Natalia Natalie Natasha Nellie Nia Nichole Nicole Nikia Nikki Nina Niya Noelle
    Noemi Nora Norah Norma Nyasia Nyla Octavia Olga Olivia Paige Pam Pamela Paola Patrice Patricia Patti Paula Paulette
    Pauline Peggy Penelope Phoebe Phyllis Priscilla Quiana Rachael Rachel Rachelle Raegan Raelynn Ramona Randi Raquel
    Rashida Rebecca Rebekah Rena Renee Rhonda Rita Roberta Robyn Rochelle Ronda Rosa Rosalie Rosalind Rosemarie Rosie
    Roxanne Ruth Rylee Ryleigh Rylie Sabrina Sade Sadie Samantha Sandra Sara Sarah Sasha Savanna Scarlett Selena Serena
    Shakira Shalonda Shameka Shamika Shana Shaneka Shanequa Shanice Shanika Shaniqua Shanita Shaniya Shanna Shante
    Shaquana Shari Sharita Sharon Sharonda Shauna Shavon Shawanda Shawna Shayla Sheena Sheila Shelia Shelley Shelly
    Sheri Sherika Sherita Sherri Sherrie Sheryl Shirley Simone Sondra Sonia Sonja Sonya Sophia Sophie Stacey Staci
    Stacie Stefanie Stella Stephanie Susan Susanne Susie Suzanne Sylvia Tabitha Talia Tamara Tameka Tami Tamia Tamika
    Tammie Tammy Tanesha Tania Tanika Tanisha Tanya Tara Tarsha Taryn Tasha Tatiana Tawanda Tawanna Tenisha Teresa Teri
    Terri Tessa Thelma Theresa Therese Thomasina Tia Tiana Tiara Tierra Tiffany Tina Tomeka Tomika Toni Tonia Tonya Tori
    Towanda Toya Tracey Traci Tracie Tricia Trina Trisha Trudy Tyesha Valentina Valeria Valerie Vanessa Velma Vera Verna
    Veronica Vicki Vickie Vicky Vivian Viviana Wanda Wendy Wilma Ximena Yasmin Yesenia Yolanda Yvette Yvonne Zaria Zoe
    Zoey
  male: >
    Aaron Abraham Adam Adan Adrian Aidan Aiden Akeem Alan Albert Alberto Alec Alejandro Alex Alexander Alfonso Alfred
    Alfredo Allan Alonzo Alphonso Alvin Amir Andre Andres Andrew Andy Angelo Anthony Antione Antoine Antwain Antwan
    Antwon Archie Armando Arnold Arthur Arturo Asher Axel Ayden Barry Benjamin Benny Bernard Billy Blaine Blake Bobby
    Brad Braden Bradley Branden Brandon Brantley Braxton Brayden Brendan Brenden Brennan Brent Bret Brett Brian Brody
    Bruce Bryan Bryce Bryson Byron Cade Caden Caiden Caleb Calvin Carl Carlos Cayden Cecil Cedric Cedrick Cesar Charles
    Christopher Clarence Claude Clayton Clifford Clifton Clint Clyde Cody Colin Collin Colton Conner Connor Conor Conrad
    Corbin Corey Cornelius Cory Craig Cristian Curtis Damian Damien Damon Dan Daniel Danny Dante Daquan Darin Darius
    Darnell Darrel Darrell Darren Darrin Darrius Darryl Daryl Dashawn Dave David Davion Davon Davonte Deandre Deangelo
    Declan Dedrick Delbert Demarcus Demario Demetrius Demond Dennis Denzel Deonte Dequan Derek Derrick Deshaun Deshawn
    Desmond Devante Devonte Dewayne Dexter Dominic Dominick Donald Donnell Donnie Donovan Donta Dontae Donte Doug
    Douglas Duane Dustin Dwayne Dwight Dylan Eddie Edgar Edmund Eduardo Edward Edwin Eli Elias Elijah Elmer Emanuel
    Emiliano Emilio Emmanuel Emmett Enrique Eric Erick Erik Ernest Ernesto Esteban Ethan Evan Everett Ezekiel Ezra
    Fabian Felipe Felix Fernando Francis Fred Freddie Freddy Frederick Fredrick Gabriel Gael Garry Gary Gavin Geoffrey
    George Gerald Gerard Gerardo Gilberto Giovanni Glenn Gordon Grady Grayson Greg Gregg Gregory Greyson Guillermo
    Gustavo Hakeem Harold Harry Hector Henry Herbert Herman Horace Hugh Ian Isaac Isaiah Ishmael Ismael Issac Ivan
    Jabari Jace Jacob Jaheim Jake Jakob Jaleel Jalen Jamaal Jamal Jamar Jamari Jamel James Jaquan Jared Jarrett Jarrod
    Jase Jason Javier Javon Jaxon Jaxson Jayce Jayden Jayson Jeff Jeffery Jeffrey Jerald Jeremiah Jeremy Jermaine Jerome
    Jerry Jesse Jevon Jim Joaquin Joe Joel John Johnathan Johnathon Johnny Jon Jonas Jonathan Jonathon Jorge Jose Joseph
    Joshua Josiah Josue Juan Julian Julio Julius Justin Juwan Kaden Kaiden Kaleb Kareem Karl Keaton Keegan Keith Kelvin
    Ken Kendrick Kenneth Kenny Keon Keshawn Kevin Kevon Keyon Khalil Kody Kristopher Kurt Kwame Kyle Kyler Lamar Lamont
    Landen Landon Larry Laurence Leo Leon Leonard Leonardo Leonel Leroy Lester Levi Liam Lionel Lonnie Lorenzo Louis
    Luca Lucas Luis Lukas Luke Lyle Maddox Malachi Malcolm Malik Manuel Marc Marco Marcos Marcus Mario Marlon Marvin
    Mateo Mathew Matteo Matthew Maurice Mauricio Mekhi Melvin Michael Micheal Miguel Milo Moises Montrell Myles Myron
    Nathan Nathanael Nathaniel Neal Neil Nicholas Nickolas Nicolas Nikolas Noah Norman Octavius Oliver Omar Omari Pablo
    Patrick Paul Pedro Pete Peter Philip Phillip Quentin Quinton Raekwon Rafael Raheem Ralph Ramiro Ramon Randal Randall
    Raquan Rashaad Rashad Rashaun Rasheed Raul Raymond Reginald Rhett Ricardo Richard Rickey Ricky Robert Roberto Rocco
    Roderick Rodney Rodolfo Rodrigo Rogelio Roland Rolando Ron Ronald Ronnie Roy Royce Ruben Rudolph Rudy Ryan Ryker
    Salvatore Sammy Samuel Saul Savion Scott Sean Sebastian Sergio Seth Shamar Shane Shaquille Shaun Shawn Sheldon Silas
    Simon Stephan Stephen Stephon Steve Steven Stuart Sylvester Terence Terrance Terrell Terrence Tevin Theodore Thomas
    Tim Timmy Timothy Tobias Todd Tom Tomas Tommy Tony Travis Travon Tremaine Tremayne Trevon Trevor Trey Tristan Tyler
    Tyquan Tyree Tyrek Tyrell Tyrese Tyrone Tyshawn Tyson Vincent Virgil Walter Waylon Wayne Wendell Wesley Willard
    William Wyatt Xander Xavier Zachariah Zachary Zachery Zackary Zackery Zander Zane Zayden
# From the same source, but rare, or often a word, a place or a surname (model-labelled).
ambiguous:
  female: >
    Aanya Abagail Abbie Abbigail Abbygail Abigale Abigayle Abrianna Abrielle Abril Abygail Adalee Adaline Adamaris Addie
    Addilyn Addilynn Addisyn Addyson Adela Adele Adelia Adelina Adelle Adelyn Adelynn Adia Adilene Adilynn Adina Aditi
    Adley Adria Adriane Adrianne Adyson Agatha Ailani Ailyn Ainsley Aislinn Aitana Aiyana Aiyanna Aja Akilah Alaia
    Alanah Alani Alannah Alaya Alayah Alaysia Alea Aleah Alecia Aleena Aleigha Aleisha Aleksandra Alena Alene Alesha
    Aleshia Alesia Alessia Aleta Aletha Alethea Alexa Alexandrea Alexus Alexys Alia Aliah Aliana Alianna Alida Alise
    Alishia Alisia Alisson Aliya Aliza Alize Allana Allegra Alli Allisson Alliyah Allysa Allyssa Alma Alona Alora Althea
    Alvina Alyce Alycia Alysa Alyse Alysha Alysia Alyssia Alyvia Amaia Amal Amalia Amara Amariah Amaris Amayah Ambar
    Amber Amberly Ameera Amelie Ami Amia Amiah Amie Amina Aminah Amira Amirah Amiya Amiyah Amora Amya Amyah Ana Anabel
    Anabella Anabelle Anahi Anais Analia Analisa Analise Anamaria Ananya Anastacia Anayah Andie Andria Anessa Anette
    Angelena Angelika Angeline Angelita Angella Ania Aniah Anika Anisa Anisha Anissa Anitra Anja Anjali Anjanette
    Anjelica Annabel Annabell Annabella Annalee Annaliese Annalisa Annalise Annamaria Annamarie Anneliese Annelise
    Annemarie Annetta Annika Annmarie Antionette Antonella Antonette Anya April Apryl Araceli Aracely Aranza Araya Areli
    Arely Ariadna Ariadne Ariah Ariane Arianne Ariela Ariella Ariya Ariyah Ariyana Ariyanna Arleen Arleth Arlette Aryana
    Aryanna Asha Ashely Ashlea Ashli Ashlie Ashlin Ashly Astrid Aubri Aubriana Aubrianna Aubrie Aubriella Aubrielle
    Audree Audriana Audrianna Audrie Audrina Audry Aundrea Aurelia Autum Autumn Avah Avalyn Avalynn Avani Averi Averie
    Aviana Avianna Aviva Avril Aya Ayah Ayesha Ayleen Aylin Aysha Ayva Azaria Azucena Azul Babette Baila Bailee Barbra
    Bayleigh Baylie Beatrix Beatriz Becca Becki Beckie Belen Benita Berenice Bernadine Bernita Bethanie Bethann Bette
    Bettie Bettina Bettye Beulah Beverley Blaire Blanche Braelynn Brandee Brandie Brandy Braylee Brea Breana Breann
    Breanne Bree Breeanna Breonna Bria Bridgett Brieanna Briella Brigette Brigid Brigitte Brinley Brionna Brisa Brissa
    Britany Britni Britta Brittaney Brittani Brittanie Brittnee Brittni Brittny Bronwyn Brooke Brookelyn Brookelynn
    Bryana Bryanna Brylee Bryleigh Brynlee Brynley Brynna Brynne Buffy Cailey Cailin Cailyn Caitlynn Caleigh Calista
    Calla Calli Cambria Cami Cammie Candi Candida Candie Candis Candy Candyce Caren Cari Carie Carin Carina Carisa
    Carlee Carleen Carleigh Carlene Carletta Carley Carli Carlie Carlotta Carlyn Carma Carmela Carmelita Carmella Carol
    Carolann Carolee Carolyne Carolynn Carri Caryl Caryn Casandra Casie Cassondra Cataleya Catarina Caterina Catharine
    Cathi Cathie Cathrine Cathryn Catina Catrina Caydence Cayla Caylee Cecile Cecily Celena Celina Celine Chana Chanda
    Chandra Chanell Chanelle Chantal Chante Chantel Chantell Chantelle Charis Charissa Charisse Charity Charla Charlee
    Charleen Charleigh Charlette Charli Charline Charlize Charlotte Charmaine Charolette Chassidy Chava Chaya Chelsea
    Chelsi Chelsie Chelsy Cherise Cherri Cherrie Cheryle Cheryll Chevelle Cheyanne Chiara Chrissy Christal Christel
    Christene Christiana Christianna Christin Chrystal Chyanne Chyna Cianna Ciarra Cielo Cienna Ciera Cinda Cindi
    Cinthia Citlali Citlaly Clarice Clarisa Claudette Claudine Clementine Cloe Coleen Concetta Consuelo Coraline
    Cordelia Cori Corina Corine Corinna Cornelia Corrina Corrine Crissy Crista Cristal Cristen Cristi Cristin Cristine
    Cristy Crystal Cydney Cyndi Dacia Daija Daisha Daisy Daleyza Dalia Dalila Dalilah Damaris Danae Danelle Danette
    Dania Danica Danika Danita Dannielle Danya Danyelle Dara Darci Darcie Daria Dariana Darleen Darline Davida Davina
    Dawn Dawna Dayana Dayanara Dayanna Dayna Daysha Deann Deanne Debbi Debbra Debby Debi Debrah Dedra Deeann Deedee
    Deena Deidra Deidre Deirdre Deisy Deja Dejah Delana Delanie Delicia Delila Delisa Delois Deloris Delphine Demetra
    Demi Denae Deneen Denice Denisse Denita Dennise Deonna Desirae Destany Destinee Destiney Destini Destinie Destiny
    Devorah Dian Diann Dinah Dionna Divya Diya Dollie Donita Dora Dorcas Dorene Doretha Dori Dorinda Dorothea Dorthy
    Dottie Dreama Dulce Earlene Earline Earnestine Ebonie Ebony Edwina Effie Elana Elayna Elayne Elda Eleanora Eleanore
    Eleni Elexis Elianna Elicia Elida Elin Elina Elinor Elissa Elle Elliana Ellianna Elly Ellyn Elma Elnora Elodie
    Eloisa Elora Elouise Elva Elvia Elvira Elyse Elysia Elyssa Ema Emalee Emani Emberly Emelia Emerie Emersyn Emi
    Emmalee Emmaline Emmalyn Emmalynn Emme Emmeline Emmie Emoni Enid Erinn Erlinda Erma Ernestina Ernestine Eryn Esme
    Esperanza Essie Estefani Estefania Estefany Estela Estella Estelle Etta Eugenia Eula Evalyn Evalynn Evangelina Eve
    Evelin Evelina Evelynn Everlee Everleigh Evette Evie Evonne Fabiola Faigy Faith Fannie Farah Farrah Fatimah Felecia
    Felisha Fern Fernanda Florence Florine Fran Franchesca Francisca Freda Freida Freya Frida Frieda Galilea Gaye Gayla
    Gemma Gena Genna Georgene Georgette Georgia Georgiana Georgianna Georgina Geralyn Geri Gerri Gertrude Gia Giada
    Giana Giavanna Gigi Gilda Gillian Ginger Ginny Giovanna Gisela Gisele Gisselle Gitty Giulia Giuliana Gizelle Glenna
    Goldie Grace Gracelyn Gracelynn Graciela Gracyn Grecia Gretta Griselda Guinevere Gwenyth Gwyneth Hadassah Hadlee
    Hadleigh Hailee Hailie Haily Halee Haleigh Hali Halie Halle Hana Harlee Harleigh Harlie Harmoni Harriett Haydee
    Hayleigh Haylie Hazel Heather Heidy Helena Helene Hellen Henrietta Herlinda Holli Hollie Holly Hope Idalia Ila Ilana
    Ileana Ilene Iliana Ilona Imelda Imogene Ina Ines Inez Inga Iona Iris Isabela Isadora Isela Isha Itzayana Itzel Iva
    Ivana Ivanna Ivette Ivonne Ivy Iyana Iyanna Izabel Izabelle Jacalyn Jacelyn Jacey Jaci Jacie Jacinda Jacinta
    Jackeline Jackelyn Jacki Jacklyn Jaclynn Jacquelin Jacquelyne Jacquelynn Jacquline Jacqulyn Jade Jaeda Jaela Jaelyn
    Jaelynn Jaida Jailene Jaimee Jaimie Jakayla Jaleah Jalissa Jaliyah Jalynn Jamee Jamia Jamila Jamiya Jamiyah Jamya
    Janae Janai Janay Janaya Janee Janeen Janel Janell Janene Janessa Janeth Janett Janetta Janey Jania Janiah Janiece
    Janiyah Janna Jannette Jannie Jaquelin Jaqueline Jaquelyn Jaslene Jaslyn Jasmine Jasmyn Jasmyne Jaya Jaycie Jayda
    Jayde Jaylah Jaylee Jayleen Jaylene Jaylynn Jayna Jazelle Jazlyn Jazlynn Jazmyn Jazmyne Jazzlyn Jeana Jeanetta
    Jeanie Jeanna Jeannine Jemma Jenae Jenell Jenelle Jenesis Jenessa Jeni Jeniffer Jenise Jennah Jenni Jenniffer Jerica
    Jerilyn Jerri Jerrica Jerrie Jesenia Jesica Jessa Jessalyn Jessenia Jessika Jewel Jianna Jimena Jo Joana Joanie
    Jocelin Jocelyne Jocelynn Jodee Joella Joelle Joellen Joetta Johana Johannah Johnetta Johnna Joi Joie Jolee Joleen
    Jolie Jolynn Jonelle Jonna Jordana Jordynn Jorja Josefina Joselin Joseline Joselyn Josephina Josette Joslyn Joslynn
    Josselyn Journee Journi Jovanna Jovie Joy Joycelyn Juana Judi Judie Julee Juli Juliann Julieann Julieta Julisa June
    Jurnee Justina Kaci Kacie Kadie Kady Kaela Kaelyn Kaelynn Kaia Kaila Kailani Kailee Kaileigh Kailyn Kailynn Kaira
    Kairi Kaitlynn Kaiya Kala Kalea Kaleah Kalee Kaleigh Kaley Kalia Kalie Kalina Kaliyah Kalli Kallie Kalyn Kalynn
    Kamaria Kami Kamila Kamilah Kamille Kamiya Kamiyah Kamora Kamya Kandace Kandi Kandice Kandis Kanisha Karah Karena
    Karie Karis Karisa Karissa Karlee Karleigh Karlene Karley Karli Karlie Karly Karmen Karolina Karoline Karolyn Karri
    Karrie Karyn Kasandra Kasie Kassie Katalina Katarina Katelin Katerina Kathaleen Katherin Katheryn Kathi Kathie
    Kathlene Kathlyn Kathrine Kathryne Kathyrn Katia Katina Katlin Katlyn Katlynn Kattie Katy Katya Kay Kaycee Kaydence
    Kaylah Kaylani Kaylea Kayleen Kaylene Kayley Kayli Kaylin Kaylyn Kaylynn Kaytlin Kaytlyn Keana Keanna Keara Kecia
    Keely Keesha Kehlani Keila Keilani Keily Kelcie Keli Kelis Kellee Kelsea Kelsi Kelsie Kelsy Kendyl Kenia Kenna
    Kennedi Kensington Kensley Kenzi Kenzie Keona Kera Keren Kerrie Kerstin Kesha Keshia Keturah Keyana Keyanna Keyla
    Keyonna Keziah Khadija Khaleesi Khalia Kia Kiah Kianna Kiarra Kierra Kiersten Kierstin Kiesha Kiley Kimberlee
    Kimberli Kimberlie Kimberlyn Kimora Kindra Kinley Kinslee Kirstie Kirstin Kisha Kiya Klarissa Kloe Kora Kori Korina
    Kortney Kourtney Kristal Kristel Kristiana Kristyn Krysta Krysten Krystin Krystina Krystle Kya Kyah Kyara Kylah
    Kyleigh Kymberly Kyndal Kyndall Kynlee Lacee Laci Lacie Ladonna Lailah Laina Lainey Lakia Lakyn Lanae Lanette Lani
    Lanie Lanita Laniya Laniyah Larae Laraine Larhonda Larisa Lashay Latia Latricia Laureen Laurel Laurene Lauretta
    Lauri Lavina Lavinia Lavonda Lavonne Lawanda Laylah Layna Leana Leandra Leeann Leeanna Leeanne Leela Leena Leesa
    Leia Leigh Leigha Leighann Leilah Leilany Leisa Lela Lelia Lenora Lenore Leola Leonor Leonora Leora Lesa Lesia
    Leslee Lesli Lesly Lessie Leta Letha Letitia Lettie Letty Lexie Lexis Lexy Leyla Liana Liane Lianna Lianne Lidia
    Lilah Lili Lilia Lilian Lilianna Lilith Lilli Lilliana Lillianna Lillyana Lillyanna Lily Lilyan Lilyana Lilyann
    Lilyanna Lina Linette Linnea Lisbeth Lise Lisette Lissa Lissette Lita Litzy Liv Livia Liz Liza Lizabeth Lizet Lizeth
    Lizette Lizzie Lluvia Lona Lonna Loraine Loreen Lorelai Lorelei Lorene Loriann Lorinda Lorine Lorna Lorri Lorrie
    Lottie Louann Louella Louisa Luana Luann Luanne Luci Luciana Lucie Lucile Lucretia Luella Luisa Lula Lupita Lura
    Lylah Lyndsay Lyndsey Lynnette Lynsey Lyra Mabel Mable Macey Machelle Maci Macie Mackenna Madaline Madalynn Maddie
    Madelaine Madelin Madelyne Madelynn Madilyn Madilynn Madisen Madison Madisyn Madysen Madyson Maegan Maeve Magali
    Magaly Magan Magda Magdalena Magen Maia Maile Maira Maisie Maisy Maite Maiya Makaela Makaila Makala Makaylah Makena
    Makenzi Makiya Makiyah Malak Malani Malaya Malayah Maleah Malena Maliah Malika Malina Malinda Malissa Maliyah Malka
    Mallorie Malorie Mamie Mandi Manuela Maranda Marcela Marci Marcie Marely Maren Margaux Margery Margot Margret Mariam
    Mariann Marianna Maribeth Maricela Maricruz Mariel Mariela Mariella Marielle Marilee Marilynn Marisela Marita
    Mariyah Marlana Marlee Marleen Marleigh Marlena Marlie Marlys Marni Marnie Marta Martina Marva Maryam Maryanne
    Marybeth Maryellen Maryjane Maryjo Marylin Marylou Maryn Matilda Maude Maura Mavis May Mayah Maycee Maylee Mayte
    Mazie Mckayla Meaghan Mechelle Meera Meggan Meghann Melani Melania Melany Melba Melina Melisa Mellisa Mellissa
    Melodee Melodie Melody Melonie Melony Melva Melvina Melynda Meranda Mercedez Meridith Merissa Merri Meryl Mia Miah
    Micaela Micayla Micki Miesha Migdalia Mikaela Mikala Milagros Milana Milani Milania Milena Milissa Millicent Millie
    Mimi Mina Mindi Mira Miranda Mirella Mireya Mirian Mirna Misti Misty Mitzi Miya Miyah Moira Molly Monika Monserrat
    Moriah Muriel Myah Myesha Mykayla Myla Mylah Mylee Myra Myranda Myriam Myrna Nahla Naila Nailah Naima Nakita Nala
    Nalani Nallely Nanci Nanette Nannette Nariah Natalee Nataly Natalya Natashia Nathalia Nathalie Nathaly Natosha Naya
    Nayeli Nayely Nayla Nechama Nedra Neha Nelda Nelly Nena Nereida Nettie Neva Nevaeh Neveah Nichelle Nicki Nickole
    Nicolette Nicolle Nidia Niki Nikole Nila Nilda Nisha Nita Niyah Noelani Noelia Nona Noreen Novalee Nya Nyah Nydia
    Nylah Nyomi Oaklyn Oaklynn Odalis Odalys Ofelia Ola Olive Ophelia Oralia Oriana Paislee Paityn Paloma Pamala Pamella
    Patrica Patsy Pattie Patty Paulina Pearl Pearlie Peggie Peighton Penni Pennie Penny Perla Persephone Petra Philomena
    Pia Pilar Piper Polly Porsha Portia Preslee Pricilla Priscila Priya Pyper Qiana Racheal Rachele Rachell Racquel Rae
    Raeann Raelyn Raina Randa Randee Rania Raylee Raylene Raylynn Rayna Rayven Reanna Reba Rebeca Rebecka Rebeka Reem
    Regina Reina Renae Renata Renea Renita Reta Retha Reva Rhianna Rhiannon Rhoda Ria Rianna Richelle Rihanna Rikki
    Rileigh Rilynn Rina Risa Rivka Riya Rochel Rocio Rolanda Roma Romina Romona Rona Ronna Ronni Rori Rosalba Rosalee
    Rosalia Rosalina Rosalinda Rosalyn Rosalynn Rosanna Rosanne Rose Roseann Roseanna Roseanne Rosella Roselyn Rosemary
    Rosita Roslyn Rowena Roxana Roxane Roxann Roxanna Roxie Roxy Rubi Ruby Ruthann Ruthie Ryann Ryanne Saanvi Sabina
    Sabine Sabra Saige Saira Salena Salina Sallie Sally Salma Samaria Samatha Samaya Samia Samira Samiya Samiyah Samya
    Sanai Sandi Sandie Saniya Saniyah Sanjuanita Saoirse Sarahi Sarai Sariah Sarina Sarita Sariyah Saundra Savana
    Savanah Savannah Scarlette Selene Selina Serina Shaelyn Shaila Shaina Shanae Shanaya Shanda Shandra Shanell Shanelle
    Shani Shania Shaniyah Shannan Shanta Shantel Shantell Shantelle Shara Sharee Sharen Sharla Sharlene Sharron Sharyl
    Sharyn Shaunna Shavonne Shawnda Shawnna Shaylee Shayna Shelbi Shelbie Shelby Shelli Shellie Sheree Sherie Sherilyn
    Sherlyn Sherry Sherryl Sheyla Shianne Shiela Shira Shirlene Shivani Shonda Shonna Shoshana Shreya Shyann Shyanne
    Shyla Siera Simona Simran Sindy Siobhan Sirena Skyla Skylynn Sloane Socorro Sofia Sofie Soleil Soraya Stacia Starla
    Stefani Stefany Steffanie Stephaine Stephani Stephany Stephenie Stormi Stormie Sue Suellen Summer Suri Susana Susann
    Susanna Susannah Suzan Suzann Suzanna Suzette Suzie Suzy Sybil Sydnee Sydney Sydni Sydnie Sylvie Symone Tabatha
    Tabetha Tahlia Taina Taisha Tala Taliah Talisha Talitha Taliyah Tallulah Talya Tamala Tamatha Tamela Tamera Tamie
    Tamiko Tammara Tammi Tamra Tamya Tana Tangela Taniya Taniyah Tanja Tanna Tarah Taraji Tasia Tatianna Tatyana Tawana
    Tawnya Taya Tayla Taylar Teena Tena Tenley Tera Terese Teresita Teressa Terrie Tess Tessie Thalia Thea Theodora
    Tianna Tiarra Tiera Tiesha Tiffani Tiffanie Tinley Tionna Tisha Tomi Tonie Tonja Torie Tosha Tracee Trena Tresa
    Tressa Treva Triniti Trish Trista Trudi Twila Twyla Tyana Tyanna Tyla Tyra Una Ursula Vada Valarie Valery Valorie
    Vanesa Vania Vannessa Veda Velda Venessa Venita Vernice Vernita Veronika Vianey Vickey Victoria Vikki Vilma Viola
    Violet Violeta Virgie Virginia Viridiana Vivianna Vivien Vivienne Vonda Vonnie Wendi Whitney Wilda Wilhelmina Willa
    Winifred Winnie Winona Xiomara Xochitl Yadira Yahaira Yajaira Yamilet Yamileth Yaneli Yanira Yara Yareli Yarely
    Yaretzi Yaritza Yasmeen Yasmine Yazmin Yessenia Yessica Yolonda Yoselin Yuliana Yulissa Yuridia Zahara Zahra Zaida
    Zainab Zaira Zakiya Zandra Zaniya Zaniyah Zariah Zariyah Zaylee Zelda Zella Zelma Zena Zenobia Zia Zina Zoie Zola
    Zora Zoya Zulema Zuri
  male: >
    Aaden Aarav Aarush Abdiel Abel Abelardo Abram Adalberto Adin Aditya Adolfo Adriel Aedan Agustin Ahmir Ajay Al Alain
    Alaric Aldo Alek Aleksander Alessandro Alexandro Alexzander Alfonzo Alistair Allen Alphonse Alton Alvaro Amare
    Amarion Amit Anakin Andreas Andrei Andrey Anibal Anish Ansel Anthoney Anton Antonio Antony Aram Aric Arjun Arlo
    Armaan Arman Armand Armon Armond Arnav Arnoldo Arnulfo Aron Arron Art Aryeh Asa Atticus Augustus Aurelio Austin
    Auston Avraham Avrohom Axl Axton Ayaan Aydan Aydin Bart Beau Ben Benicio Benito Benjamen Bert Bilal Bill Bjorn
    Blaise Bob Bodhi Bradlee Bradly Brady Bradyn Braeden Braedon Braiden Brandan Brandin Brandyn Braulio Brayan Braydon
    Braylen Braylon Brayson Brendon Brennen Brennon Brentley Brenton Brion Brixton Brock Brycen Bryon Brysen Bryton Burl
    Cael Cale Callum Cameron Camilo Camren Camron Carlo Carlton Carmelo Carson Casen Cassius Castiel Cayson Chad Chaim
    Chase Chauncey Chaz Chester Chet Christofer Christoper Christophe Christos Chuck Cian Clay Cletus Coby Codey Colby
    Cole Coleton Colten Corban Cormac Courtland Cristiano Cristofer Cristopher Cyril Cyrus Dajuan Dakari Dale Dallin
    Dalton Damarcus Damarion Dameon Damion Dandre Danial Danilo Darell Daren Dariel Dario Darion Darold Daron Darrick
    Darrion Darron Darvin Daryle Dashaun Daveon Davian Davin Dax Daxton Daylan Daylen Daylon Dayne Dean Deante Deanthony
    Deion Dejon Dejuan Delmar Delmer Delton Delvin Demarion Demetri Demetrios Denis Deon Deondre Deonta Deontae Dereck
    Deric Derick Derik Deron Derrek Derrell Derwin Desean Deshon Devonta Devontae Dezmond Dhruv Diego Dilan Dillan
    Dillon Dimitri Dimitrios Dino Dionte Domenic Domenick Dominik Domonic Don Donavan Donavon Donn Donny Dontrell Dov
    Dovid Draven Drew Dustyn Duwayne Dwain Dwaine Dwane Dylon Eamon Ean Earl Eben Edgardo Edmundo Edwardo Efrain Efren
    Elbert Elden Eldon Eleazar Elian Eliel Eliezer Eliot Eliseo Eliyahu Elmo Eloy Elroy Elton Elvin Elvis Emil Emmet
    Emmitt Enrico Enzo Ephraim Erasmo Erich Ernie Errol Estevan Ethen Eugene Eugenio Everardo Ewan Ezequiel Fabio
    Faustino Fausto Favian Fidel Finn Finnian Flavio Floyd Forrest Francesco Francisco Frank Franklyn Franky Fransisco
    Frederic Fredric Fredy Gabe Gaige Galen Gareth Garrett Gaven Gavyn Gaylon Gearld Genaro Gene Geovanni Geovanny Gian
    Giancarlo Gianluca Gideon Gilbert Gino Giovani Giovanny Giuseppe Glen Glendon Gonzalo Graeme Graham Grant Greggory
    Gregorio Gunnar Gus Hal Hamza Hank Hans Harvey Henri Henrik Heriberto Hernan Herschel Hershel Hezekiah Hiram Homero
    Horacio Howard Hugo Humberto Hunter Hyrum Iain Idris Ignacio Ike Iker Ilan Immanuel Imran Isaak Isac Isai Isaias
    Ishaan Isiah Isidro Isreal Izaac Izaak Izaiah Izayah Jack Jad Jadiel Jadon Jair Jairo Jairus Jakari Jakobe Jakub
    Jalil Jamarcus Jamarion Jameel Jamil Jamin Jamir Jamon Jarell Jaren Jaret Jarett Jarod Jaron Jarret Jasen Jasiah
    Jasper Javan Javen Javian Javion Javonte Jax Jaxen Jaxton Jay Jayceon Jaycob Jaydon Jaylon Jaysen Jayvion Jayvon
    Jaziel Jeb Jed Jedediah Jedidiah Jefferey Jeffry Jerad Jeramiah Jeramie Jeramy Jered Jerel Jeremey Jeremias Jeremie
    Jerimiah Jermey Jermiah Jerod Jerold Jeromy Jerrell Jerrod Jerrold Jess Jethro Jimmy Joesph Johan Johann Johnpaul
    Jonah Jonatan Jonny Jordi Jordy Josef Joseluis Josh Joshuah Jovani Jovanni Jovanny Jovany Jovon Joziah Juancarlos
    Jude Judson Juelz Julien Justen Justyn Kade Kadeem Kadin Kaeden Kael Kahlil Kaine Kairo Kaison Kalel Kalvin Kamal
    Kamden Kamron Kannon Karson Kase Kasen Kash Kashton Kason Kavin Kavon Kaysen Kayson Keandre Keanu Keelan Kegan Keion
    Kellan Kellen Kenan Kenji Kennith Kent Kenton Kentrell Keoni Kermit Kevan Keven Keyshawn Khalid Kian Kieran Kip Kirk
    Kirt Klayton Koa Koby Koda Koen Kohen Kolby Kole Kollin Kolten Kolton Konner Konnor Kooper Korbin Kory Kraig Krish
    Kristofer Kristoffer Kurtis Kyan Kye Kyran Kyren Kyron Kyson Lachlan Ladarius Laith Lamarcus Lamonte Lance Lanny
    Laquan Laron Lars Lavell Lawrence Leander Leandro Leeland Leif Leland Lemuel Len Lenny Leobardo Leonidas Leopoldo
    Levon Lex Linus Linwood Lloyd Lochlan Logan Lonny Lorne Louie Lucian Lucious Luigi Luka Luther Lyndon Lynwood Mahlon
    Makai Makhi Malakai Malaki Manny Marcel Marcelino Marcelo Margarito Mariano Mark Markell Marquel Marques Martez
    Martin Masen Mason Massimo Matt Matthias Max Maximilian Maximiliano Maximillian Maximo Maxton Maxwell Maxx Meir
    Menachem Mervin Michale Miguelangel Mikael Mike Mikel Mikhail Miles Milton Misael Mitch Mitchell Mohamad Monty
    Mordechai Moshe Musa Nasir Nate Nathanial Nathen Nazir Ned Neymar Nicholaus Nick Nicklaus Nico Nikhil Nikko Niko
    Nikolai Nikolaus Noam Nolan Norbert Norberto Obed Octavio Odis Olen Omarion Omer Orin Orrin Orville Osbaldo Oscar
    Oskar Osvaldo Oswaldo Otis Owen Paolo Patric Paulo Phil Philippe Porfirio Pranav Preston Quenton Quinten Quintin
    Rahul Raiden Rami Ramses Rance Randolph Randy Raphael Rashard Ravi Ray Rayden Raylan Raymon Raymundo Raynard
    Rayshawn Rayyan Refugio Reggie Reinaldo Renaldo Renato Reuben Rex Reymundo Reynaldo Reynold Rhys Rich Rick Rickie
    Rigoberto Rishi Rob Robby Rodger Rodrick Roel Roger Rohan Rojelio Ronaldo Ronan Rondell Ronin Ronnell Ronny Rosendo
    Ross Rueben Rufus Russell Ryder Ryland Ryne Sabastian Sahil Sal Sam Sameer Samir Samual Sanjay Santino Scotty Seamus
    Sebastien Sedrick Shimon Shlomo Shmuel Shon Siddharth Simeon Solomon Soren Spencer Stan Stanley Stefan Stefano
    Stevan Sylas Tadeo Tahj Taj Talan Tanner Tarik Tariq Taron Tavion Tavon Tayden Ted Teddy Teodoro Terance Terell
    Terrel Thad Thaddeus Theo Theron Thiago Timmie Timmothy Tito Tod Torin Trae Trayvon Tre Trent Trenten Trever Trevin
    Trevion Treyton Treyvon Tristian Triston Troy Tylan Tylor Tyrel Tyron Tyrus Tzvi Ulises Uriah Uriel Urijah Vance
    Vern Vernon Vicente Victor Vihaan Viktor Vince Vincente Vincenzo Vito Wade Wally Warren Waymon Wes Westin Wilbert
    Wilfred Wilfredo Will Willem Willy Winfred Winston Woodrow Xzavier Yaakov Yadiel Yahir Yahya Yair Yakov Yandel
    Yehuda Yisroel Yitzchok Yoel Yosef Yousef Youssef Yusef Yusuf Zahir Zaid Zaiden Zain Zakary Zamir Zavier Zavion Zayd
    Zayn Zayne Zeke Zev
# The next two are from Faker's locales en_IN, es_ES and es_MX (MIT, github.com/joke2k/faker).
south-asian:
  female: >
    Aachal Aadhya Aahana Aarini Aarna Aashi Abha Advika Adweta Adya Aishani Alka Amaira Amrita Amruta Anamika Anusha
    Anvi Aradhana Arunima Ati Avni Baghyawati Barkha Bhanumati Bhavani Bhavika Bhavini Bhavna Bhavya Bimala Bina
    Bishakha Brinda Chaaya Chaitaly Chakrika Chaman Chameli Chanchal Chandani Charita Charvi Chasmum Chavvi Daksha
    Dalaja Damini Damyanti Darika Dayamai Dayita Deepa Devika Dhriti Dipta Edhitha Eesha Eiravati Ekaja Ekani Ekanta
    Ekantika Ekiya Ekta Eshana Eta Falak Falguni Forum Ganga Garima Gaurangi Gauri Gaurika Gautami Gayathri Geetika
    Hamsini Harinakshi Harini Harita Hema Hemal Hemangini Hemani Hiral Idika Ijaya Ikshita Inaya Indali Indira Ira Irya
    Ishani Ishanvi Ishita Jagrati Jagvi Jalsa Janaki Janani Januja Janya Jasmit Jeevika Jhalak Jyoti Kamala Kashish
    Kashvi Kavya Keya Krisha Kritika Ladli Lajita Lakshmi Lavanya Lekha Libni Lipika Lopa Madhavi Mahika Manya Megha
    Meghana Mekhala Mitali Mohini Mugdha Nandini Neelima Netra Nidhi Nidra Niharika Nikita Nilima Nimrat Nirja Nitara
    Odika Oeshi Ojasvi Omaja Omisha Omya Oni Osha Oviya Pahal Pallavi Panini Pavani Pooja Prisha Pushti Qushi Raagini
    Rachana Rachita Radha Radhika Rajata Rajeshri Raksha Ridhi Sachi Sanaya Sanya Saumya Shravya Siya Sneha Sudiksha
    Suhani Tamanna Tanmayi Tanvi Tripti Triveni Triya Turvi Ubika Ucchal Udyati Unnati Unni Upadhriti Upasna Upma
    Urishilla Urmi Urvashi Urvi Vaishnavi Vamakshi Vansha Vanya Varenya Varsha Vasana Vasatika Vasudha Vedhika Vedika
    Vidhi Vinaya Vrinda Vrishti Vritti Vyanjana Waida Wakeeta Warda Warhi Watika Widisha Wishi Xalak Xiti Yachana Yadavi
    Yahvi Yamini Yashasvi Yashawini Yashica Yashoda Yashodhara Yashvi Yasti Yauvani Yochana Yoshita Yutika Zaitra Zansi
    Zarna Zilmil Zinal
  male: >
    Aadi Aarnav Aayush Abdul Abeer Abhimanyu Abhiram Advaith Advay Advik Agastya Akshay Amol Anay Anirudh Anmol Ansh
    Arin Aryan Atharv Avi Ayush Ayushman Azaan Azad Bachittar Bahadurjit Bakhshi Balendra Balhaar Baljiwan Balvan
    Balveer Banjeet Brijesh Chaitanya Chakradev Chakradhar Champak Chanakya Chandran Chandresh Charan Chatresh Chatura
    Daksh Dakshesh Dalbir Darpan Darsh Dev Devansh Ekalinga Ekansh Ekapad Ekaraj Ekavir Ekbal Falan Faqid Faraj Faras
    Farhan Fariq Faris Fitan Fiyaz Frado Gagan Gaurang Gaurav Gautam Girik Girindra Girish Gopal Gunbir Guneet Hardik
    Harish Harrison Harsh Harshil Hemang Hitesh Hredhaan Hritik Ikbal Imaran Indrajit Ishwar Jackson Jagat Jagdish Jai
    Jairaj Jatin Jeet Kabir Kai Kalpit Karan Kiaan Laban Laksh Lakshit Lohit Lucky Maanas Maanav Madhav Manan Manbir
    Manthan Mitesh Mohammed Nachiket Naksh Nakul Naveen Neel Nihal Nitesh Ojas Om Omkaar Onkar Onveer Orinder Parth
    Praneel Pranit Pratyush Qabil Qadim Qarin Qasim Quincy Rachit Raghav Ranbir Ranveer Rayaan Rehaan Reyansh Ronith
    Rudra Rushil Saksham Samaksh Samar Samarth Samesh Sarthak Sathvik Shaurya Shivansh Tanay Tanish Tanveer Tarak Teerth
    Tejas Udant Udarsh Umang Upkaar Utkarsh Vedant Veer Viraj Vivaan Wahab Warinder Warjas Wazir Wriddhish Wridesh
    Yagnesh Yash Yatan Yatin Yug Yuvraj Zashil Zayan Zayyan Zehaan
hispanic:
  female: >
    Adelaida Adora Adoracion Africa Agata Agueda Agustina Aida Ainara Ainoa Alba Albina Aldonza Almudena Amada Amarilis
    America Amparo Anel Angeles Ani Anselma Anunciacion Apolonia Aranzazu Arcelia Armida Aroa Ascension Asuncion Aura
    Aurea Aurora Azahar Azahara Azeneth Begona Benigna Bernarda Bernardita Berta Bibiana Bienvenida Brigida Brunilda
    Calixta Candela Candelaria Candelas Caridad Carlota Carmina Carolina Catalina Cayetana Celestina Charo Chelo Chita
    Cintia Clementina Clotilde Concepcion Concha Conchita Constanza Consuela Coral Corona Crescencia Custodia Dafne
    Delfina Dionisia Dominga Domitila Dorita Dorotea Edelmira Elba Eligia Elisabet Elodia Emelina Emiliana Emperatriz
    Encarna Encarnacion Encarnita Esparta Ester Estrella Etelvina Eufemia Eulalia Eusebia Evelia Evita Fabiana Fanny
    Fatima Febe Feliciana Felicidad Felipa Felisa Fidela Filomena Flavia Flor Flora Florencia Florentina Florina
    Florinda Fortunata Gala Gema Genoveva Gertrudis Gracia Graciana Guillermina Hermelinda Herminia Hortensia Ignacia
    Ilse Indira Inmaculada Isa Isaura Isidora Itziar Javiera Jesusa Joaquina Josefa Jovita Leire Leocadia Leyre Ligia
    Loida Lorenza Lourdes Lucila Luisina Luna Macarena Macaria Mamen Manola Manuelita Mar Margarita Marianela Marina
    Maristela Martirio Matilde Maxima Mercedes Merche Miguela Minerva Mireia Mirta Mitzy Modesta Montserrat Morena
    Narcisa Natividad Nayara Nelida Nerea Nicolasa Nieves Noa Nuria Obdulia Olalla Olimpia Otilia Paca Pacifica Palmira
    Pascuala Pastora Paz Pepita Perlita Petrona Piedad Pili Primitiva Prudencia Purificacion Rafaela Remedios Reyna
    Ricarda Rosalva Rosaura Rosenda Rufina Ruperta Salome Salud Samanta Saturnina Serafina Sessa Silvia Sol Soledad
    Susanita Tecla Teodora Teofila Tere Tomasa Trini Vicenta Visitacion Wendolin Yaiza Yeni Yesica Zoraida
  male: >
    Abilio Adelardo Agapito Aitor Albano Albino Alcides Alejo Alonso Amado Amador Amancio Amando Amaro Ambrosio Americo
    Amilcar Anacleto Anastasio Angel Angelino Anselmo Apolinar Aristides Arsenio Artemio Asdrubal Atilio Augusto
    Aureliano Baldomero Balduino Baltasar Bartolome Basilio Baudelio Bautista Benigno Bernabe Bernardino Bernardo Berto
    Blas Bonifacio Borja Bruno Buenaventura Calisto Calixto Candelario Candido Carlito Casemiro Cayetano Cebrian Cecilio
    Ceferino Celestino Celso Che Chema Chucho Chuy Cipriano Ciriaco Cirino Ciro Claudio Clemente Cleto Climaco Conrado
    Cornelio Cosme Cristobal Curro Custodio Dani Demetrio Desiderio Dimas Dionisio Domingo Donato Duilio Edelmiro Edu
    Eladio Eleuterio Eligio Elpidio Emigdio Epifanio Espartaco Espiridion Eusebio Eustaquio Eutimio Eutropio Evaristo
    Evelio Fabricio Federico Feliciano Fermin Fito Florencio Florentino Fortunato Fulgencio Gabino Galo Gaspar Gaston
    Geraldo German Geronimo Gervasio Gil Glauco Godofredo Goyo Graciano Haroldo Heliodoro Heraclio Herberto Hermenegildo
    Herminio Hernando Hilario Hipolito Iban Ildefonso Inigo Inocencio Isidoro Israel Jacinto Jacobo Jafet Jaime Javi
    Jenaro Jeronimo Jesus Jordan Jos Josep Juanito Kike Lalo Lazaro Leocadio Leoncio Lino Lisandro Lope Lucho Luciano
    Lucio Macario Manolo Marcial Marciano Marcio Marino Matias Mauro Maximiano Maximino Melchor Modesto Mohamed Moreno
    Nacho Nacio Nando Narciso Natalio Natanael Nazario Nestor Nicanor Nicodemo Nilo Noe Olegario Onofre Ovidio Paco
    Pancho Panfilo Pascual Pastor Patricio Paulino Pelayo Pepe Pepito Pio Placido Plinio Poncio Primitivo Prudencio
    Quique Quirino Rafa Raimundo Regulo Remigio Rene Rico Roldan Roman Romulo Roque Rufino Ruperto Ruy Sabas Salomon
    Salvador Samu Sancho Sandalio Santiago Santos Saturnino Segismundo Serafin Seve Severiano Severino Severo Sigfrido
    Silvano Silvestre Silvio Sosimo Telmo Teo Teobaldo Teodosio Teofilo Tiburcio Timoteo Tono Toribio Urbano Valentin
    Valerio Valero Vasco Venceslas Victoriano Victorino Vidal Vinicio Virgilio Wilfrido Yago Zacarias Zeferino
# Model-written.
arabic:
  female: >
    Asma Ayesha Farah Fatma Hafsa Huda Maryam Noura Rania Sana Zahra Zeinab
  male: >
    Abdul Abdullah Ahmad Ali Faisal Hussein Imran Karim Mohamed Mohammad Muhammad Saeed Syed Youssef
# The 1,000 most frequent in the US Census of 2010.
surnames: >
  Abbott Acevedo Acosta Adams Adkins Aguilar Aguirre Ahmed Alexander Alfaro Ali Allen Allison Alvarado Alvarez Andersen
  Anderson Andrade Andrews Anthony Arellano Arias Armstrong Arnold Arroyo Ashley Atkins Atkinson Avalos Avery Avila
  Ayala Ayers Bailey Baldwin Ballard Barajas Barker Barnes Barnett Barr Barrera Barrett Barron Barry Bartlett Barton
  Bass Bates Bauer Bautista Baxter Beasley Beck Becker Beil Beltran Bender Benitez Benjamin Bennett Benson Bentley
  Benton Berg Berger Bernal Bernard Blackburn Blackwell Blair Blake Blanchard Blankenship Blevins Bond Bonilla Booker
  Boone Booth Bowen Bowers Bowman Boyd Boyer Boyle Bradford Bradley Bradshaw Brady Brandt Bravo Brennan Brewer Briggs
  Brock Browning Bruce Bryan Bryant Buchanan Buck Buckley Bullock Burch Burgess Burke Burnett Burton Butler Byrd Cabrera
  Cain Calderon Caldwell Calhoun Callahan Camacho Cameron Campbell Campos Cano Cantrell Cantu Cardenas Carey Carlson
  Carr Carrillo Carroll Carson Carter Casey Castaneda Castillo Castro Cervantes Chambers Chan Chandler Chang Chapman
  Charles Chavez Chen Choi Christensen Christian Chung Cisneros Clark Clarke Clayton Clements Cline Cobb Cochran Coffey
  Cohen Cole Coleman Collier Collins Colon Compton Conley Conner Conrad Contreras Conway Cooper Copeland Cordova Corona
  Correa Cortes Cortez Costa Cox Craig Crane Crawford Crosby Cruz Cuevas Cummings Cunningham Curry Curtis Dalton Daniel
  Daniels Daugherty Davenport David Davidson Davila Davis Dawson Decker Dejesus Delacruz Delarosa Deleon Delgado Dennis
  Diaz Dickerson Dickson Dillon Dixon Dodson Dominguez Donaldson Donovan Dorsey Dougherty Douglas Doyle Drake Duarte
  Dudley Duffy Duke Duncan Dunlap Dunn Duran Durham Dyer Eaton Edwards Elliott Ellis Ellison Enriquez Erickson Escobar
  Esparza Espinosa Espinoza Esquivel Estes Estrada Evans Everett Farley Farrell Faulkner Felix Ferguson Fernandez
  Figueroa Finley Fischer Fisher Fitzgerald Fitzpatrick Fleming Fletcher Flores Floyd Flynn Foley Foster Fowler Francis
  Franco Frank Franklin Frazier Frederick Freeman Friedman Frye Fuentes Fuller Gaines Galindo Gallagher Gallegos Galvan
  Garcia Gardner Garner Garrett Garrison Garza Gentry George Gibbs Gibson Gilbert Giles Gill Gillespie Gilmore Glenn
  Glover Gomez Gonzales Gonzalez Goodman Goodwin Gordon Gould Graham Greene Greer Gregory Griffin Griffith Grimes Gross
  Guerra Guerrero Guevara Gutierrez Guzman Hahn Hale Haley Hamilton Hammond Hampton Hancock Hanna Hansen Hanson Hardin
  Harding Hardy Harmon Harper Harrell Harrington Harris Harrison Hart Hartman Harvey Hawkins Hayden Hayes Haynes Heath
  Hebert Henderson Hendricks Hendrix Henry Hensley Henson Herman Hernandez Herrera Herring Hess Hester Hickman Hicks
  Higgins Hines Hinton Hobbs Hodge Hodges Hoffman Hogan Holloway Holmes Holt Hoover Hopkins Horne Horton Howard Howe
  Howell Huang Hubbard Huber Hudson Huerta Huff Huffman Hughes Humphrey Hurley Hurst Hutchinson Huynh Ibarra Ingram
  Jackson Jacobs Jacobson James Jaramillo Jarvis Jefferson Jenkins Jennings Jensen Jimenez Johns Johnson Johnston Jones
  Jordan Joseph Juarez Kane Kaur Keith Keller Kelley Kelly Kemp Kennedy Kent Kerr Khan Kim Kirby Kirk Klein Kline Knapp
  Knight Knox Koch Kramer Krueger Lam Lambert Landry Lang Lara Larsen Larson Lawrence Lawson Le Leach Leal Leblanc Lee
  Leon Leonard Lester Levy Lewis Li Lim Lin Lindsey Liu Livingston Lloyd Logan Lopez Lowe Lowery Lozano Lu Lucas Lucero
  Lugo Luna Lynch Lynn Lyons Macdonald Macias Mack Madden Maddox Magana Mahoney Maldonado Malone Mann Manning Marin
  Marquez Marshall Martin Martinez Mason Massey Mata Mathews Mathis Matthews Maxwell Mayer Maynard Mayo Mcbride Mccall
  Mccann Mccarthy Mccarty Mcclain Mcclure Mcconnell Mccormick Mccoy Mccullough Mcdaniel Mcdonald Mcdowell Mcfarland
  Mcgee Mcguire Mcintosh Mcintyre Mckay Mckee Mckenzie Mckinney Mclaughlin Mclean Mcmahon Mcmillan Mcpherson Medina
  Medrano Mejia Melendez Melton Mendez Mendoza Mercado Merritt Meyer Meyers Meza Michael Middleton Miller Miranda
  Mitchell Molina Monroe Montes Montgomery Montoya Moody Moore Mora Morales Moran Moreno Morgan Morris Morrison Morse
  Morton Moses Mosley Moyer Mueller Mullen Mullins Munoz Murillo Murphy Murray Myers Nash Nava Navarro Neal Nelson
  Newman Newton Nguyen Nichols Nicholson Nielsen Nixon Noble Nolan Norman Norris Norton Novak Nunez Obrien Ochoa
  Oconnell Oconnor Odom Odonnell Oliver Olsen Olson Oneal Oneill Orozco Orr Ortega Ortiz Osborne Owen Owens Pacheco
  Padilla Palacios Palmer Parker Parra Parrish Parsons Patel Patrick Patterson Patton Paul Payne Pearson Pena Pennington
  Peralta Perez Perkins Perry Peters Petersen Peterson Pham Phan Phelps Phillips Pierce Pineda Pittman Pitts Pollard
  Ponce Poole Pope Porter Portillo Potter Potts Powell Pratt Preston Proctor Pruitt Pugh Quinn Quintana Quintero Ramirez
  Ramos Ramsey Randall Randolph Rangel Rasmussen Raymond Reed Reese Reeves Reid Reilly Reyes Reyna Reynolds Rhodes
  Richard Richards Richardson Richmond Riley Rios Rivas Rivera Roach Robbins Roberson Roberts Robertson Robinson Robles
  Rocha Rodgers Rodriguez Rogers Rojas Rollins Roman Romero Rosales Rosario Rosas Ross Roth Rowe Rowland Roy Rubio Ruiz
  Russell Russo Ryan Salas Salazar Salgado Salinas Sampson Sanchez Sanders Sandoval Sanford Santana Santiago Santos
  Saunders Sawyer Schaefer Schmidt Schmitt Schneider Schroeder Schultz Schwartz Scott Sellers Serrano Sexton Shaffer
  Shah Shannon Shaw Shelton Shepard Sheppard Sherman Shields Sierra Silva Simmons Simon Simpson Sims Singh Singleton
  Skinner Sloan Smith Snyder Solis Solomon Sosa Soto Sparks Spence Spencer Stafford Stanley Stanton Stark Steele Stein
  Stephens Stephenson Stevens Stevenson Stewart Stokes Stout Strickland Stuart Suarez Sullivan Sutton Swanson Sweeney
  Tang Tanner Tapia Tate Taylor Terrell Terry Thomas Thompson Thornton Todd Torres Townsend Tran Travis Trejo Trevino
  Trujillo Truong Tucker Turner Tyler Underwood Valdez Valencia Valenzuela Vance Vang Vargas Vasquez Vaughan Vaughn
  Vazquez Vega Velasquez Velazquez Velez Ventura Villa Villalobos Villanueva Villarreal Villegas Vincent Vo Vu Wade
  Wagner Walker Wallace Waller Walsh Walter Walters Walton Wang Ward Ware Warner Warren Washington Watkins Watson Watts
  Weaver Webb Weber Webster Weiss Welch Wheeler Whitaker Whitehead Whitney Wiggins Wilcox Wiley Wilkerson Wilkins
  Wilkinson Williams Williamson Willis Wilson Wolfe Wong Woodard Woodward Wright Wu Wyatt Xiong Yang Yates Yoder Yu
  Zamora Zavala Zhang Zimmerman Zuniga
# Those of them that are also common words or places.
ambiguous_surnames: >
  Austin Baker Ball Banks Barber Bean Beard Bell Berry Best Bishop Black Branch Bridges Brooks Brown Burns Bush Cannon
  Carpenter Case Chase Cherry Church Clay Combs Cook Cross Day Dean English Farmer Fields Flowers Ford Fox French Frost
  Fry Gates Glass Golden Good Grant Graves Gray Green Hail Hall Hill Ho Holland Hood Horn House Houston Hull Hunt Hunter
  King Lamb Lane Little Long Love Marks Marsh May Mays Meadows Miles Mills Moon Morrow Moss Pace Page Park Parks Peck
  Person Powers Price Prince Ray Rice Rich Rivers Rose Rush Savage Sharp Shepherd Short Small Snow Spears Stone Strong
  Summers Valentine Wall Walls Waters Weeks Wells West White Winters Wise Wolf Wood Woods York Young
