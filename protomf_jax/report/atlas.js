const search = document.querySelector("input"), count = document.querySelector("output");
const cards = [...document.querySelectorAll("article")], dots = [...document.querySelectorAll("circle")];
const folded = text => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
const texts = cards.map(card => folded(card.textContent));

function choose(chosen) {
  for (const old of document.querySelectorAll(".chosen")) old.classList.remove("chosen");
  for (const part of [cards[chosen], dots[chosen]]) part.classList.add("chosen");
  cards[chosen].scrollIntoView({block: "nearest"});
}

search.addEventListener("input", () => {
  const words = folded(search.value).split(/\s+/);
  cards.forEach((card, n) => {
    card.hidden = !words.every(word => texts[n].includes(word));
    dots[n].classList.toggle("faint", card.hidden);
  });
  count.value = cards.filter(card => !card.hidden).length.toLocaleString("en") + " found";
});
cards.forEach((card, n) => [card, dots[n]].forEach(part => part.addEventListener("click", () => choose(n))));
