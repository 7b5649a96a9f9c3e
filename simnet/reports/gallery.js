const gallery = document.querySelector("#gallery"), list = gallery.querySelector("main");
const articles = [...list.children];
const boxes = [...document.querySelectorAll("#systems input")];
const orderButtons = [...document.querySelectorAll("[data-order]")];
const wordButtons = [...document.querySelectorAll("[data-places]")];
const filter = document.querySelector("#filter");

const mean = scores => scores.reduce((sum, score) => sum + score, 0) / scores.length;
const orders = {
  name: () => 0,
  best: scores => -mean(scores),
  worst: scores => mean(scores),
  different: scores => Math.min(...scores) - Math.max(...scores),
};
let orderButton = orderButtons[0], wordButton = null;

// With no system ticked, all are shown.
const isShown = system => !boxes.some(box => box.checked) || boxes[system].checked;

function update() {
  const places = wordButton && JSON.parse(wordButton.dataset.places);
  const keys = new Map();
  articles.forEach((article, place) => {
    article.hidden = places ? !places.includes(place) : false;
    for (const part of article.querySelectorAll("[data-system]")) part.hidden = !isShown(part.dataset.system);
    const scores = JSON.parse(article.dataset.cider).filter((_, system) => isShown(system));
    keys.set(article, orders[orderButton.dataset.order](scores));
  });
  list.append(...[...articles].sort((a, b) => keys.get(a) - keys.get(b)));
  for (const button of [...orderButtons, ...wordButtons]) {
    button.setAttribute("aria-pressed", button === orderButton || button === wordButton);
  }
  filter.hidden = !wordButton;
  filter.querySelector("span").textContent = wordButton ? wordButton.title : "";
}

function showTop() {
  update();
  gallery.scrollIntoView();
}

for (const box of boxes) box.onchange = update;
for (const button of orderButtons) button.onclick = () => { orderButton = button; showTop(); };
for (const button of wordButtons) button.onclick = () => {
  wordButton = button;
  if (!isShown(button.dataset.of)) boxes[button.dataset.of].checked = true;
  showTop();
};
filter.querySelector("button").onclick = () => { wordButton = null; showTop(); };
