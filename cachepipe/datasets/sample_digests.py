"""Written by scripts/make_samples.py."""

# ruff: noqa: E501
SAMPLE_DIGESTS = {
    "AG_NEWS": {
        "train.csv": "sha256:6dca007847c83addeb47aafa103d70af6c50feebf1458052e0e330ff824794a0",
        "test.csv": "sha256:73a60d53af13267f42fbb023b83c072c044f0291f37725209e93f67d3c2e473e",
    },
    "AmazonReviewFull": {
        "amazon_review_full_csv.tar.gz": "sha256:15b7fdbe914beafb8d593b79e88c297aee648ead6f59d1dfc8ce0aefe812f276",
    },
    "AmazonReviewPolarity": {
        "amazon_review_polarity_csv.tgz": "sha256:f13ecf1c06776d702b575f7d8cc40669cc70bbf38a7764627b5275dbf8f6d23d",
    },
    "DBpedia": {
        "dbpedia_csv.tgz": "sha256:7d283c9753dbd923d16bd6fcc547e1da67096c03cce21b509b745179f81c7687",
    },
    "SogouNews": {
        "sogou_news_csv.tgz": "sha256:d1cf62eee465afa124721ef76eae56661e5b753f1fc5eb0978c632cc22073f9b",
    },
    "YahooAnswers": {
        "yahoo_answers_csv.tgz": "sha256:8376430c82e44f9732d235de8a2f61ba4f422e36bd9310a86f7c4431de992698",
    },
    "YelpReviewFull": {
        "yelp_review_full_csv.tgz": "sha256:0f0aad25732cf1087ad34f50efe7b03e926d9273e13d1c5e655141f07ee63c11",
    },
    "YelpReviewPolarity": {
        "yelp_review_polarity_csv.tgz": "sha256:9bf2f4cdb790319c8d44a15d33f238cc19287eb2a1d1c1ed5f777e0fefb6ff8a",
    },
    "IMDB": {
        "aclImdb_v1.tar.gz": "sha256:56aa6b9c4ba14c8015098f144262a7c1bede27d23727736e09d344d41205c49c",
    },
    "CNNDM": {
        "cnn_stories.tgz": "sha256:f9c28aa648b35b774ef1ccbe8d38d3363da89d17fa19c87c9c93d78482cb1bb3",
        "dailymail_stories.tgz": "sha256:f57544d963f5265b8bb75165a87bbbff4b66bb35c34bf85f77a3c7a2c50173c0",
        "all_train.txt": "sha256:dd5566bc2a8ca98c29f700b1bedbf2b5a2398e6cc9beddc650933037cea790d8",
        "all_val.txt": "sha256:a3032a09b0d438d0177748d8c63510d8d8c312c6f9c99850a0325f59dbea7939",
        "all_test.txt": "sha256:0a9ca0dec5c00a95b2c59e9ad633c8ffa534556fbd941a3b899017b6a71c2329",
    },
    "CC100": {
        "en.txt.xz": "sha256:a096f456f18c23558bd8419d1fada937cbb8ef0a465352466cd2c42a004e8807",
    },
    "EnWik9": {
        "enwik9.zip": "sha256:816ed66aed2da2ec8a0cf25100c68fe2677737ae4e2a504026b69fbb39eded2c",
    },
    "PennTreebank": {
        "ptb.train.txt": "sha256:90c8051288f29751d92455d95cf90d6c6aae54387dedf466febfe0acfd5959cb",
        "ptb.valid.txt": "sha256:29805156f86e7788cae1bc932f395c00df5754d23b923cdedb6118f423535808",
        "ptb.test.txt": "sha256:377f68ab289b51a7fb00fe13ffad902726682072f148bb8991dc7b134bf2ba67",
    },
    "WikiText2": {
        "wikitext-2-v1.zip": "sha256:535c84509f32ea45d15a47fd66ea35539e15150e8fae64f97209fb69d8a76a28",
    },
    "WikiText103": {
        "wikitext-103-v1.zip": "sha256:a4657a6ee8dba0c6ff4a8099f6d65dd0d69764285a928079e340e476176f7a96",
    },
    "CoLA": {
        "cola_public_1.1.zip": "sha256:6d673c2db1397c9c88a230bbb433eb689a09c1bd02f36bc1ea56d1e21b6f4c29",
    },
    "MNLI": {
        "multinli_1.0.zip": "sha256:b67b1dd60a43eae8f1767a1f35fcaaf2e59245cb0d03a36f96f02c8bd8bc998c",
    },
    "MRPC": {
        "msr_paraphrase_train.txt": "sha256:c2d8dd6927ec039aa2b23b7db95c0fe06ef6ef6f4674f3a15fabff915c584d27",
        "msr_paraphrase_test.txt": "sha256:b79c66372fbd21baa39c082e2fb884987a23c772eb520deeedd5d20096754ae1",
    },
    "QNLI": {
        "QNLIv2.zip": "sha256:59ff44a539c77f45498d8afd7104760b2071585459369672430279eb4a178302",
    },
    "RTE": {
        "RTE.zip": "sha256:f02af392ab2253461df5aad44d78dd4dbd7522803cb68c30267fbea4a3457d21",
    },
    "WNLI": {
        "WNLI.zip": "sha256:aa2a8e5fd9e7d2a784837a1c6dd3f3ed6f1bb0fab0d28e34eeb15bc0de994230",
    },
    "QQP": {
        "quora_duplicate_questions.tsv": "sha256:c426ffd6518018c3a8c0ed16f093d6c47ab214f6cfcac5c2d6d61e8889b78818",
    },
    "SST2": {
        "SST-2.zip": "sha256:0361c8aaf9cd6d094dfa5c1bf0ab5e5974c584c5533088544a1f7bf9f27d36c4",
    },
    "STSB": {
        "Stsbenchmark.tar.gz": "sha256:0545d8a057090842786315c201bc481203eaf80bacc085135b998e1ec7779c31",
    },
    "SQuAD1": {
        "train-v1.1.json": "sha256:d3c488f239c99c63cbee4b7672171892fe5afbf13237a14375c4e23f2d909ef5",
        "dev-v1.1.json": "sha256:090d9a41c510aa63ebafe00d0875c2d18f5ff1a5bb900f28ff77d6e33f9dc288",
    },
    "SQuAD2": {
        "train-v2.0.json": "sha256:1f968c526c7553d667e032f70452bf46ee4e96a366808d7c888f171900551ec1",
        "dev-v2.0.json": "sha256:a19e1fe273aaea11f4793dc6ebc27b6d0edac9ff598af2e17e4eb5f7abf2d0b7",
    },
    "CoNLL2000Chunking": {
        "train.txt.gz": "sha256:faf95ae24347cbb9df2034a1620f27868256bebac6349b15499e225d14e3eec9",
        "test.txt.gz": "sha256:10de5e5bce602dc1b910e28ca471f9aaa549f1b982626709b6a09f26da1839a8",
    },
    "UDPOS": {
        "en-ud-v2.zip": "sha256:3be43ec3ed1050d6607c60fddfb2a77bab9688a51d78d2ee49c42d02d57faf74",
    },
    "Multi30k": {
        "training.tar.gz": "sha256:c0d93ac32fcb8eb5b07872eef14b996169376d2ad4e9e7172bae696f5a1274f0",
        "validation.tar.gz": "sha256:5211c1a0638b5b4101e644fd228b6d2158642031ae1d73d4a6181d61476ce33f",
        "mmt16_task1_test.tar.gz": "sha256:52d60b6f6a4919b8c05702edcc047ac83343b29ebfd6ca4d8e9248d8d75be7ed",
    },
    "IWSLT2016": {
        "2016-01.tgz": "sha256:b1133c76f6c4efe77bfa576a4548305ab96ff7af88e88ba6a044f1cd8ebf47bc",
    },
    "IWSLT2017": {
        "2017-01-trnmted.tgz": "sha256:dbba204399d22df1f970fa84e07cd4cbfa87c2ad5f72e46aaee5b5141e7e0695",
    },
}
