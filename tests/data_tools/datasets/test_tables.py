import csv
import io

import pytest

from data_tools.errors import InputError

EXPECTED = {"a.jpg": ("A fox, asleep",), "b.jpg": ("text",)}


def captions(dataset):
    return {example.name: example.captions for example in dataset.examples}


@pytest.mark.parametrize(
    "text",
    [
        'image,caption\na.jpg,"A fox, asleep"\nb.jpg,text',
        "Caption\tFile Name\nA fox, asleep\ta.jpg\ntext\tb.jpg\n",
        "sep=;\nIMAGE_PATH;Description\nC:\\photos\\a.jpg;A fox, asleep\n./b.jpg;text\n",
        "My trip, 2024\n\n,,\nimage|caption\n\na.jpg|A fox, asleep\nb.jpg|text\n",
        ',image,caption\n0,a.jpg,"A fox, asleep"\n1,b.jpg,text\n',
        'image_id,file_name,caption,comment\n1,a.jpg,"A fox, asleep",x\n2,b.jpg,text,y\n',
        'image, caption\ra.jpg, "A fox, asleep" \rb.jpg, text\r',
        'image,caption\na.jpg,"A fox,\nasleep"\nimage,caption\nb.jpg,text\n',
        'caption,image\n"A fox, asleep",a.jpg,\ntext,b.jpg,\n',
        "Photos, descriptions\nCaption;Image\nA fox, asleep;a.jpg\ntext;b.jpg\n",
        "Image (JPEG);Caption (English)\na.jpg;A fox, asleep\nb.jpg;text\n",
        "image;caption\na.jpg;A fox, asleep\n\ufeffImage ; Caption\nb.jpg;text\n",
        'image,caption\n"a.jpg,""A fox, asleep"""\nb.jpg,text\n',
        "a.jpg\tA fox, asleep\nb.jpg\ttext\n",
        'a.jpg,"A fox, asleep"\nb.jpg,text\n',
        "a.jpg|1e3|A fox, asleep\nb.jpg|2.5E-1|text\n",
        "A fox, asleep\ta.jpg\ntext\tb.jpg\n",
        "1;a.jpg;A fox, asleep\n2;b.jpg;text\n",
        "a.jpg A fox, asleep\nb.jpg text\n",
        "a.jpg: A fox, asleep\n\nb.jpg: text\n",
        'a.jpg#0,"A fox, asleep"\nb.jpg#0,text\n',
        "image\tcaption\tnote\na.jpg#0\tA fox, asleep\tx\nb.jpg#enc#4\ttext\ty\n",
    ],
)
def test_layouts_that_mean_the_same(read, text):
    dataset = read(text)
    assert captions(dataset) == EXPECTED
    assert dataset.problems == ()


@pytest.mark.parametrize("header", ["image,caption", "image,caption,,"])
def test_an_unquoted_comma_in_the_last_column_is_kept_with_a_warning(read, header):
    dataset = read(f"{header}\na.jpg,1,000 birds, flying\nb.jpg,text\n")
    assert captions(dataset)["a.jpg"] == ("1,000 birds, flying",)
    assert "line 2" in dataset.problems[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("caption,image\nA fox, asleep,a.jpg\ntext,b.jpg\n", "more cells.*: line 2"),
        ("image,caption,note\na.jpg,A fox, asleep,\nb.jpg,text,\n", "more cells.*: line 2"),
        ('image,caption\na.jpg,"A fox",asleep\n', "more cells.*: line 2"),
        ('image,caption\na.jpg,"A fox\nb.jpg,text\n', "never closed.*: line 2"),
        ('image,caption\na.jpg,"A fox\nb.jpg,a nail of 2"\n', "never closed.*: line 2"),
        ('image,caption\nb.jpg,text\na.jpg,"A fo', "never closed.*: line 3"),
        ("image,caption\na.jpg,A fox\n,asleep\n", "file name is empty.*: line 3"),
        ("image,caption,split\na.jpg,A fox,holdout\n", "'holdout' is unknown.*: line 2"),
        ("Bild;Titel\na.jpg;Ein Fuchs\n", "--image-column Bild --caption-column Titel"),
        ("image,text,description\na.jpg,A fox,A dog\n", "Several.*--caption-column"),
        ("image,caption,caption\na.jpg,A fox,A dog\n", "Several.*--caption-column"),
        ("image,Caption (en),Caption (de)\na.jpg,Fox,Fuchs\n", "Several.*--caption-column"),
        ("image,photo,caption\na.jpg,b.jpg,A fox\n", "Several.*--image-column"),
        ("a.jpg,A fox,Ein Fuchs\nb.jpg,A dog,Ein Hund\n", "--caption-column 2$"),
        ("Bild;Titel\nfox;Ein Fuchs\n", "--image-column Bild"),
        ("A fox runs\nA dog naps\nThe cat sits\nThe owl flies\n", "no header.*'A fox runs'"),
        ("col1,col2\na.jpg,A fox\n", "--image-column col1 --caption-column col2"),
        ("a.jpg\nb.jpg\n", "no header.*'a.jpg'"),
        ("a.jpg,train\nb.jpg,test\n", "no header"),
        ("image,caption\n", "no image with a caption"),
        ("\n", "is empty"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize("row", ["a.jpg,A fox, asleep", "a.jpg,A fox, asleep,"])
def test_a_comma_that_may_have_cut_a_caption_is_pointed_out(read, row):
    [problem] = read(f"image,caption,note\n{row}\n").problems
    assert "cut at a comma" in problem
    assert problem.endswith("line 2")


@pytest.mark.parametrize(
    "text",
    [
        'image,caption,note\na.jpg,"A fox, asleep", blurred\n',
        "image,caption,note\na.jpg,A fox,blurred\n",
        "caption, image\nA fox, a.jpg\n",
    ],
)
def test_a_comma_between_columns_is_no_cause_for_doubt(read, text):
    assert read(text).problems == ()


def test_flags_settle_the_columns(read):
    text = "Bild;Titel;caption\na.jpg;Ein Fuchs;A fox\n"
    dataset = read(text, image_column="bild", caption_column="Titel")
    assert captions(dataset) == {"a.jpg": ("Ein Fuchs",)}
    with pytest.raises(InputError, match="no text under 'Title'"):
        read(text, image_column="Bild", caption_column="Title")


@pytest.mark.parametrize(
    "text",
    [
        "image,caption_1,caption_2,caption_3\na.jpg,A fox,Red,\n",
        "filename,raw\na.jpg,\"['A fox', 'Red']\"\n",
        'filename,raw\na.jpg,"[""A fox"", ""Red""]"\n',
        "filename,raw\na.jpg,['A fox' 'Red']\n",
        'filename,raw\na.jpg,"[ \'A fox\'\n ""Red"" ]"\n',
        "filename\traw\na.jpg\t('A fox', 'Red')\n",
        "filename\traw\na.jpg\t[{'raw': 'A fox'} {'raw': 'Red'}]\n",
    ],
)
def test_several_captions_in_one_row(read, text):
    assert captions(read(text)) == {"a.jpg": ("A fox", "Red")}


def test_quotation_marks_in_flickr30k_are_text_until_a_spreadsheet_saves_it(read):
    text = 'image_name| comment_number| comment\na.jpg| 0| " Stop , he said\nb.jpg| 0| text\n'
    resaved = io.StringIO()
    csv.writer(resaved, delimiter="|").writerows(line.split("|") for line in text.splitlines())
    expected = {"a.jpg": ('" Stop , he said',), "b.jpg": ("text",)}
    assert captions(read(text)) == captions(read(resaved.getvalue())) == expected


def test_a_date_is_not_taken_for_a_missing_caption(read):
    dataset = read("image,date,caption\na.jpg,12 May 2020\nb.jpg,1 May 2020,text\n")
    assert captions(dataset) == {"b.jpg": ("text",)}


def test_composed_and_decomposed_letters_are_the_same(read):
    assert read("image,caption\ne\u0301.jpg,me\u0300o\n") == read("image,caption\né.jpg,mèo\n")


@pytest.mark.parametrize("text", ["[sic] A fox", "('A fox')", "['A' is a letter]", "(a) or (b)"])
def test_brackets_that_are_no_list_stay_text(read, text):
    assert captions(read(f"image,caption\na.jpg,{text}\n")) == {"a.jpg": (text,)}


@pytest.mark.parametrize("cell", ["[‘A fox’ ‘Red’]", "['A fox' 'Re", "{'text': 'A f"])
def test_a_list_that_cannot_be_read_never_becomes_words(read, cell):
    with pytest.raises(InputError, match=r"can't be read.*line 2"):
        read(f"image,caption\na.jpg,{cell}\n")


def test_a_first_row_that_may_be_a_header_is_not_guessed(read):
    text = "Our photos\nकुत्ता\tNaN\tA red dog\nb\t1\tA fox\nb\t2\tRed\n"
    with pytest.raises(InputError, match="--image-column"):
        read(text)
    assert captions(read(text, image_column="1")) == {"b": ("A fox", "Red"), "कुत्ता": ("A red dog",)}


def test_numbers_choose_among_columns_without_a_header(read):
    dataset = read("a.jpg,A fox,Ein Fuchs\nb.jpg,A dog,Ein Hund\n", caption_column="3")
    assert captions(dataset) == {"a.jpg": ("Ein Fuchs",), "b.jpg": ("Ein Hund",)}


@pytest.mark.parametrize("separator", ["\t", ",", "|", " "])
def test_names_without_a_suffix_need_no_header(read, separator):
    dataset = read(f"10_a{separator}A red fox\n11_b{separator}text\n")
    assert captions(dataset) == {"10_a": ("A red fox",), "11_b": ("text",)}


def test_a_damaged_spreadsheet_is_not_blamed_on_its_encoding(read):
    with pytest.raises(InputError, match="Export it as UTF-8 CSV"):
        read("PK\0", "captions.xlsx")


@pytest.mark.parametrize("flags", [{}, {"image_column": "2", "caption_column": "1"}])
def test_urls_need_neither_a_header_nor_a_suffix(read, flags):
    dataset = read("a fox, red\thttps://x.org/17?w=1\na dog\thttps://x.org/b.jpg\n", **flags)
    assert captions(dataset) == {"17": ("a fox, red",), "b.jpg": ("a dog",)}


def test_a_title_may_hold_a_url(read):
    assert captions(read("Source,https://x.org\nimage,text\na.jpg,A fox")) == {"a.jpg": ("A fox",)}
